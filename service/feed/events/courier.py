"""Carrying one stream's events to one destination, on a thread that no camera waits for."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

from service.feed.events.destination import Destination, Undelivered
from service.feed.events.outbox import Event, Outbox
from service.feed.notices import Troubles, say

IDLE_SECONDS = 0.25
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 5
CROSSINGS_BACKLOG = 50_000


class Courier:
    def __init__(
        self, stream: str, destination: Destination, backlog: int, is_online: Callable[[], bool]
    ) -> None:
        self.outbox = Outbox(backlog)
        self._stream, self._destination, self._is_online = stream, destination, is_online
        self._outage, self._drops = Troubles(stream), Troubles(stream)
        self._finished = self._given_up = False
        self._hurried = threading.Event()
        self._pause = FIRST_PAUSE_SECONDS
        self._drops_noted = 0
        self._crossings: Courier | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def put(self, event: Event) -> None:
        self.outbox.put(event)
        self._note_drops()

    def put_crossing(self, event: Event) -> None:
        """They go their own way, since no later line stands for one, or may push one out."""
        if not self._crossings:
            to = self._destination.for_crossings()
            self._crossings = Courier(self._stream, to, CROSSINGS_BACKLOG, self._is_online)
        self._crossings.put(event)

    @property
    def has_lost(self) -> bool:
        crossings = self._crossings
        return bool(self.outbox or (crossings and (crossings.outbox or crossings.outbox.dropped)))

    def finish(self) -> None:
        """No more events will come."""
        self._finished = True
        if self._crossings:
            self._crossings.finish()

    def hurry(self) -> None:
        """The process is about to end, so a long pause would be the last."""
        self._hurried.set()
        if self._crossings:
            self._crossings.hurry()

    def join(self, deadline: float) -> None:
        self._thread.join(max(0, deadline - time.monotonic()))

    def give_up(self) -> None:
        """Try no further event, and say how many were lost."""
        self._given_up = True
        if lost := self.outbox.dropped + len(self.outbox):
            newest = ", the newest among them" if self.outbox else ""
            say(self._stream, f"events that didn't reach {self._destination.name}: {lost}{newest}")
        if self._crossings:
            self._crossings.give_up()

    def _run(self) -> None:
        while not self._given_up and (not self._finished or self.outbox):
            online = self._is_online()  # read first, so that it never runs ahead of its event
            event = self.outbox.take()
            try:
                if event:
                    self._destination.deliver(event)
                    self.outbox.delivered()
                    self._works()
                    continue
                if self._destination.idle(online=online):
                    self._works()
                self.outbox.wait(IDLE_SECONDS)
            except Undelivered as failure:
                self._fails(event, failure)
        if self._crossings:  # they use the same connection
            self._crossings._thread.join()
        with suppress(Undelivered):
            self._destination.close()

    def _works(self) -> None:
        name, self._pause = self._destination.name, FIRST_PAUSE_SECONDS
        self._outage.end(f"{name} takes events again")
        if not self.outbox and not self._hurried.is_set():
            self._drops.end(f"{name} has caught up; events dropped so far: {self.outbox.dropped}")

    def _fails(self, event: Event | None, failure: Undelivered) -> None:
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
            time.sleep(max(FIRST_PAUSE_SECONDS, failure.retry_seconds))
        else:
            self._hurried.wait(max(self._pause, failure.retry_seconds))
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)

    def _note_drops(self) -> None:
        if self.outbox.dropped > self._drops_noted and not self._hurried.is_set():
            self._drops_noted = self.outbox.dropped
            self._drops.note(f"dropping older events for {self._destination.name}")
