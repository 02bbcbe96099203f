"""Feeding one camera. A recording waits for the server; a live source never falls behind."""

import math
import threading
import time
from collections import deque
from datetime import UTC, datetime
from functools import partial

from m2a.errors import DataError
from m2a.media.video.addresses import SourceError
from m2a.media.video.source import Reading, Shot, Source
from m2a.network import RETRY_SECONDS
from service.feed.cameras import Camera
from service.feed.notices import Troubles, say
from service.feed.sender import Sender

USUAL_FPS = 1
LONGEST_PAUSE_SECONDS = 10
REPORT_SECONDS = 10
BURST_DELAY_SECONDS = 3  # how late a burst's frames may get before they are dropped
BETWEEN_BURSTS_SECONDS = 0.5


def feed(camera: Camera, sender: Sender) -> None:
    connection = _Connection(camera, sender)
    reading = connection.open()
    if reading.live:
        return _Live(camera, sender, connection).run(reading)
    batch: list[Shot] = []
    try:
        for shot in reading.shots:
            batch.append(shot)
            is_paced = sender.needs_each_reply and "file" not in shot.about
            if is_paced or len(batch) == camera.batch_size:
                sender.deliver(batch)
                batch = []
    except DataError:
        sender.deliver(batch)
        raise
    return sender.deliver(batch)


class _Connection:
    """Opens a remote source for as long as it takes."""

    def __init__(self, camera: Camera, sender: Sender) -> None:
        tell = partial(say, camera.stream)
        fps, paced = (USUAL_FPS, sender.pacer) if camera.fps is None else (camera.fps, None)
        self.source = Source(camera.source, fps, camera.recorded_fps, tell, camera.trust, paced)
        self._troubles, self._pause = Troubles(camera.stream), RETRY_SECONDS
        self._outlet = sender.outlet

    def open(self) -> Reading:
        while True:
            try:
                return self.source.open()
            except DataError as error:
                if not self.source.is_remote:
                    raise
                self.wait(error)

    def works(self) -> None:
        self._troubles.end()
        self._pause = RETRY_SECONDS

    def wait(self, trouble: DataError) -> None:
        self._outlet.note_loss(trouble)
        self._troubles.note(f"{trouble}; reconnecting")
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, LONGEST_PAUSE_SECONDS)


class _Live:
    """One thread reads the camera, while another sends its newest frames."""

    def __init__(self, camera: Camera, sender: Sender, connection: _Connection) -> None:
        self._stream, self._sender, self._connection = camera.stream, sender, connection
        self._newest: deque[Shot] = deque(maxlen=camera.batch_size)
        self._changed = threading.Condition()
        self._interrupted = False
        self._dropped = 0  # before they were sent

    def run(self, reading: Reading) -> None:
        watcher = threading.Thread(target=self._watch, args=[reading], daemon=True)
        watcher.start()
        reported, reported_at = 0, -math.inf
        while watcher.is_alive():
            with self._changed:
                self._changed.wait_for(
                    lambda: self._is_ready() or self._interrupted, REPORT_SECONDS
                )
                batch, self._interrupted = list(self._newest), False
                self._newest.clear()
                self._changed.notify_all()
            dropped = self._dropped + self._sender.unsent
            if dropped > reported and time.monotonic() - reported_at > REPORT_SECONDS:
                reported, reported_at = dropped, time.monotonic()
                say(self._stream, f"dropped {dropped} frames so far, to stay live")
            self._sender.deliver(batch, waits=False, dropped=dropped)
        raise DataError(f"reading {self._connection.source.name} failed, as shown above")

    def _is_ready(self) -> bool:
        return self._is_full() or bool(self._newest and self._sender.needs_each_reply)

    def _is_full(self) -> bool:
        return len(self._newest) == self._newest.maxlen

    def _watch(self, reading: Reading) -> None:
        while True:
            trouble: DataError = SourceError(
                f"{self._connection.source.name} has ended", "unreachable"
            )
            try:
                if reading.live:  # a stopped camera's playlist looks like a recording; it was sent
                    self._queue(reading)
            except DataError as error:
                trouble = error
            with self._changed:
                self._interrupted = True
                self._changed.notify_all()
            self._connection.wait(trouble)
            reading = self._connection.open()

    def _queue(self, reading: Reading) -> None:
        """A new frame pushes out the oldest, but a burst's frames wait until they are overdue."""
        started, asked = 0.0, -math.inf
        for shot in reading.shots:
            self._connection.works()
            shot.about["received"] = datetime.now(UTC).isoformat(timespec="milliseconds")
            now = time.monotonic()
            if now - asked > BETWEEN_BURSTS_SECONDS:  # we waited for the camera, so we aren't late
                started = now - shot.time
            patience = started + shot.time + BURST_DELAY_SECONDS - now if reading.in_bursts else 0
            with self._changed:
                self._changed.wait_for(lambda: not self._is_full(), max(0, patience))
                self._dropped += self._is_full()
                self._newest.append(shot)
                self._changed.notify_all()
            asked = time.monotonic()
