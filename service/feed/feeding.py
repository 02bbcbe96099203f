"""Feeding one camera. A recording waits for the server; a live source never falls behind."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any

import httpx

from m2a.errors import DataError, ImageError
from service.feed.addresses import check_url
from service.feed.cameras import Camera
from service.feed.events.publisher import Publisher
from service.feed.printing import say
from service.feed.sender import RETRY_SECONDS, Unavailable, send
from service.feed.sources import Reading, Shot, Source

LONGEST_PAUSE_SECONDS = 10
REPORT_SECONDS = 10
BURST_DELAY_SECONDS = 3  # how late a burst's frames may get before they are dropped
BETWEEN_BURSTS_SECONDS = 0.5


def feed(camera: Camera, http: httpx.Client, publisher: Publisher) -> None:
    tell = partial(say, camera.stream)
    source = Source(camera.source, camera.fps, camera.recorded_fps, tell, camera.trust)
    connection = _Connection(source)
    if source.is_remote:
        check_url(camera.source)
    reading = connection.open() if source.is_remote else source.open()
    if reading.live:
        _Live(camera, http, publisher).run(reading, connection)
    else:
        _Recording(camera, http, publisher).run(reading)


class _Connection:
    """Opens a source for as long as it takes, and says each trouble once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.works()

    def open(self) -> Reading:
        while True:
            try:
                return self.source.open()
            except DataError as error:
                self.wait(str(error))

    def works(self) -> None:
        self._pause, self._said = RETRY_SECONDS, ""

    def wait(self, trouble: str) -> None:
        if trouble != self._said:
            self.source.tell(f"{trouble}; reconnecting")
        time.sleep(self._pause)
        self._pause, self._said = min(2 * self._pause, LONGEST_PAUSE_SECONDS), trouble


class _Feeding:
    def __init__(self, camera: Camera, http: httpx.Client, publisher: Publisher) -> None:
        self.camera, self.http, self.publisher = camera, http, publisher
        self._trouble = ""

    def deliver(self, shots: Sequence[Shot], **more: Any) -> None:
        """Frames that can't be read, or that the server refuses, are named and left."""
        try:
            frames = [(shot.encode(), shot.about | more) for shot in shots]
            while not self._try_to_send(frames) and self.tries_again(len(frames)):
                pass
        except ImageError as error:
            if len(shots) == 1:
                say(self.camera.stream, f"skipped {shots[0].about.get('file', 'a frame')}: {error}")
            else:  # one bad frame mustn't cost the others
                self.deliver(shots[: len(shots) // 2], **more)
                self.deliver(shots[len(shots) // 2 :], **more)

    def tries_again(self, frames: int) -> bool:
        return True

    def _try_to_send(self, frames: list[tuple[bytes, dict[str, Any]]]) -> bool:
        try:
            lines = send(self.http, self.camera.query, frames)
        except Unavailable as error:
            if str(error) != self._trouble:
                say(self.camera.stream, f"{error}; waiting")
            self._trouble = str(error)
            time.sleep(error.retry_seconds)
            return False
        self._trouble = ""
        for (image, _), line in zip(frames, lines, strict=True):
            self.publisher.publish(image, line)
        return True


class _Recording(_Feeding):
    def run(self, reading: Reading) -> None:
        batch, failure = [], None
        try:
            for shot in reading.shots:
                batch.append(shot)
                if len(batch) == self.camera.batch_size:
                    self.deliver(batch)
                    batch = []
        except DataError as error:
            failure = error
        if batch:
            self.deliver(batch)
        if failure:
            raise failure


class _Live(_Feeding):
    def __init__(self, camera: Camera, http: httpx.Client, publisher: Publisher) -> None:
        super().__init__(camera, http, publisher)
        self._newest: deque[Shot] = deque(maxlen=camera.batch_size)
        self._changed = threading.Condition()
        self._interrupted = False
        self._dropped = self._reported = 0
        self._reported_at = 0.0

    def run(self, reading: Reading, connection: _Connection) -> None:
        watcher = threading.Thread(target=self._watch, args=[reading, connection], daemon=True)
        watcher.start()
        while watcher.is_alive():
            with self._changed:
                self._changed.wait_for(lambda: self._is_full() or self._interrupted, REPORT_SECONDS)
                batch, self._interrupted = list(self._newest), False
                self._newest.clear()
                self._changed.notify_all()
            if batch:
                self.deliver(batch, dropped=self._dropped)
            if (
                self._dropped > self._reported
                and time.monotonic() - self._reported_at > REPORT_SECONDS
            ):
                self._reported, self._reported_at = self._dropped, time.monotonic()
                say(self.camera.stream, f"dropped {self._reported} frames so far, to stay live")
        raise DataError(f"reading {connection.source.name} failed, as shown above")

    def tries_again(self, frames: int) -> bool:
        with self._changed:
            self._dropped += frames
        return False

    def _is_full(self) -> bool:
        return len(self._newest) == self._newest.maxlen

    def _watch(self, reading: Reading, connection: _Connection) -> None:
        while True:
            trouble = f"{connection.source.name} has ended"
            try:
                if reading.live:  # a stopped camera's playlist looks like a recording; it was sent
                    self._queue(reading, connection)
            except DataError as error:
                trouble = str(error)
            with self._changed:
                self._interrupted = True
                self._changed.notify_all()
            connection.wait(trouble)
            reading = connection.open()

    def _queue(self, reading: Reading, connection: _Connection) -> None:
        """A new frame pushes out the oldest, but a burst's frames wait until they are overdue."""
        started, asked = 0.0, -float("inf")
        for shot in reading.shots:
            connection.works()
            now, seconds = time.monotonic(), shot.about["time"]
            if now - asked > BETWEEN_BURSTS_SECONDS:  # we waited for the camera, so we aren't late
                started = now - seconds
            patience = started + seconds + BURST_DELAY_SECONDS - now if reading.in_bursts else 0
            with self._changed:
                self._changed.wait_for(lambda: not self._is_full(), max(0, patience))
                self._dropped += self._is_full()
                self._newest.append(shot)
                self._changed.notify_all()
            asked = time.monotonic()
