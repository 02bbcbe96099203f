"""Carrying one stream's events to one destination, on a thread that no camera waits for."""

import math
import threading
import time
from contextlib import suppress

from service.feed.events.destination import Closed, Destination, Undelivered
from service.feed.events.latest import Latest
from service.feed.events.outbox import Event, Outbox
from service.feed.notices import Troubles, say

IDLE_SECONDS = 0.25
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 5
CROSSINGS_BACKLOG = 50_000
NEWEST_ONLY_SHARE = 0.4  # of the time for flushing


class Courier:
    """It can be started again while it finishes, so that a stream never has two at once."""

    def __init__(
        self, stream: str, destination: Destination, backlog: int, *, is_lossless: bool = False
    ) -> None:
        self.outbox = Outbox(backlog)
        self._stream, self._destination, self._is_lossless = stream, destination, is_lossless
        self._outage, self._drops = Troubles(stream), Troubles(stream)
        self._finished = self._for_good = self._has_lost = False
        self._newest_only_at = self._deadline = math.inf
        self._hurried, self._ended, self._lock = (
            threading.Event(),
            threading.Event(),
            threading.Lock(),
        )
        self._ended.set()
        self._is_due = False  # whether the destination is yet to be opened
        self._pause = FIRST_PAUSE_SECONDS
        self._drops_noted = self._losses_said = 0
        self._crossings: Courier | None = None

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def has_lost(self) -> bool:
        """Whether the newest event or any crossing didn't get through."""
        if self._has_lost or self.outbox or (self._is_lossless and self.outbox.dropped):
            return True
        return bool(self._crossings and self._crossings.has_lost)

    def start(self, latest: Latest) -> None:
        with self._lock:
            self._latest = latest
            self._finished = self._for_good = False
            self._newest_only_at = self._deadline = math.inf
        self._hurried.clear()
        self._run_once_more()
        if self._crossings:
            self._crossings.start(latest)

    def put(self, event: Event) -> None:
        self.outbox.put(event)
        self._note_drops()

    def put_crossing(self, event: Event) -> None:
        """They go their own way, since no later line stands for one, or may push one out."""
        if not self._crossings:
            to = self._destination.for_crossings()
            self._crossings = Courier(self._stream, to, CROSSINGS_BACKLOG, is_lossless=True)
            self._crossings.start(self._latest)
        self._crossings.put(event)

    def finish(self) -> None:
        """No more events will come."""
        self._finished = True
        self.outbox.wake()
        if self._crossings:
            self._crossings.finish()

    def leave(self, seconds: float, *, for_good: bool = False) -> None:
        """Finish within that time, whose last moments are kept for the newest event."""
        self._deadline = time.monotonic() + seconds
        if not self._is_lossless:
            self._newest_only_at = self._deadline - NEWEST_ONLY_SHARE * seconds
        self._for_good |= for_good
        self._hurried.set()
        self.finish()
        if for_good:  # it may have closed the destination already
            self._run_once_more()
        if self._crossings:
            self._crossings.leave(seconds)

    def join(self) -> None:
        self._ended.wait(max(0, self._deadline - time.monotonic()))

    def give_up(self) -> None:
        """Try no further event, and say how many were lost."""
        with self._lock:
            self._deadline = -math.inf
            self._drop_the_rest()
        self._say_losses()
        if self._crossings:
            self._crossings.give_up()

    def _run_once_more(self) -> None:
        with self._lock:
            self._is_due = True
            if self.has_ended:
                self._ended.clear()
                threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while self._goes_on():
            self._destination.open()
            self._carry()
            with suppress(Undelivered):
                self._destination.close(for_good=self._for_good)

    def _goes_on(self) -> bool:
        with self._lock:
            is_due, self._is_due = self._is_due, False
            if not is_due:
                self._ended.set()
            return is_due

    def _has_work(self) -> bool:
        with self._lock:  # `start` may come at any moment
            now = time.monotonic()
            if now >= self._newest_only_at:
                self.outbox.keep_only(1)
            crossings = self._crossings and self._crossings.outbox  # they use the same connection
            if now < self._deadline and (not self._finished or self.outbox or crossings):
                self._is_due = False
                return True
            self._drop_the_rest()
            return False

    def _carry(self) -> None:
        while self._has_work():
            online = self._latest.is_online  # read first, so that it never runs ahead of its event
            event = self.outbox.take()
            try:
                if event:
                    self._destination.deliver(event)
                    self.outbox.delivered()
                    self._works()
                    continue
                if self._destination.idle(self._latest, online=online):
                    self._works()
                self.outbox.wait(IDLE_SECONDS)
            except Undelivered as failure:
                self._fails(event, failure)
        self._say_losses()

    def _works(self) -> None:
        name, self._pause = self._destination.name, FIRST_PAUSE_SECONDS
        self._outage.end(f"{name} takes events again")
        if not self.outbox and not self._hurried.is_set():
            self._drops.end(f"{name} has caught up; events dropped so far: {self.outbox.dropped}")

    def _fails(self, event: Event | None, failure: Undelivered) -> None:
        if not isinstance(failure, Closed):
            self._outage.note(f"{self._destination.name} {failure}; trying again")
        spent = False
        if event and failure.tries:  # an outage isn't the event's fault
            event.tries += 1
            spent = event.tries >= failure.tries
        superseded = spent and len(self.outbox) > 1
        self.outbox.put_back(only_if_newest=spent)
        self._note_drops()
        if superseded:  # the fault was that event's, so the next one needn't wait
            return
        if self._hurried.is_set():
            left = max(0, self._deadline - time.monotonic())
            time.sleep(min(max(FIRST_PAUSE_SECONDS, failure.retry_seconds), left))
        else:
            self._hurried.wait(max(self._pause, failure.retry_seconds))
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    def _drop_the_rest(self) -> None:
        self._has_lost |= bool(self.outbox)
        self.outbox.keep_only(0)

    def _say_losses(self) -> None:
        with self._lock:
            lost, said = self.outbox.dropped + len(self.outbox), self._losses_said
            self._losses_said = max(lost, said)
        if lost > said:
            newest = ", the newest among them" if self._has_lost else ""
            say(self._stream, f"events that didn't reach {self._destination.name}: {lost}{newest}")

    def _note_drops(self) -> None:
        if self.outbox.dropped > self._drops_noted and not self._hurried.is_set():
            self._drops_noted = self.outbox.dropped
            self._drops.note(f"dropping older events for {self._destination.name}")
