"""What becomes of one stream's answers: a frame is saved, then its line is sent and printed."""

import json
import secrets
import threading
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from service.feed.cameras import Camera
from service.feed.events.changes import Changes
from service.feed.events.courier import Courier
from service.feed.events.destination import Destination
from service.feed.events.frames import FrameFolder
from service.feed.events.outbox import Event
from service.feed.events.settings import EventSettings
from service.feed.events.troubles import Troubles
from service.feed.events.webhook import Webhook
from service.feed.printing import print_line, say

OFFLINE_SECONDS = 30  # a playlist's segments may be this far apart
OFFLINE_BATCHES = 3
NEWEST_ONLY_SHARE = 0.4  # of the time for flushing


class Publisher:
    def __init__(self, camera: Camera, settings: EventSettings) -> None:
        tell = partial(say, camera.stream)
        self._changes = Changes(settings.hold, settings.min_shift) if settings.on_change else None
        self._frames = settings.frames and FrameFolder(settings.frames / camera.stream, tell)
        self._printing = Troubles(tell)
        batch_seconds = camera.batch_size / (camera.fps or 1)
        usual = max(OFFLINE_SECONDS, OFFLINE_BATCHES * batch_seconds)
        self._offline_after, self._online_until = settings.offline_after or usual, 0.0
        self._finished, self._finishing = False, threading.Lock()
        self.couriers = [
            Courier(destination, settings.backlog, self._is_online, tell)
            for destination in _destinations(camera.stream, settings)
        ]

    def publish(self, image: bytes, line: dict[str, Any]) -> None:
        if self._finished:
            return
        if not self._changes or self._changes.takes(line):
            self._announce(image, line)
        self._online_until = time.monotonic() + self._offline_after

    def finish(self) -> None:
        with self._finishing:
            self._finished = True
        for courier in self.couriers:
            courier.finish()

    def _is_online(self) -> bool:
        return time.monotonic() < self._online_until

    def _announce(self, image: bytes, line: dict[str, Any]) -> None:
        event_id, now = secrets.token_hex(8), datetime.now(UTC)
        if self.couriers or self._frames:
            line = line | {"id": event_id, "answered": now.isoformat(timespec="milliseconds")}
        if self._frames:
            line["saved"] = self._frames.save(image, now, event_id)
        text = json.dumps(line)
        with self._finishing:
            if self._finished:  # by a signal, while the frame was saved
                return
            for courier in self.couriers:
                courier.put(Event(event_id, text.encode()))
        try:
            print_line(text)
        except OSError as error:
            if isinstance(error, BrokenPipeError) or not self.couriers:
                raise
            self._printing.note(f"can't print: {error.strerror}; events still go out")


def flush(publishers: Sequence[Publisher], seconds: float) -> bool:
    """Whether each stream's newest event arrived in time. The last moments are kept for it."""
    deadline = time.monotonic() + seconds
    couriers = [courier for publisher in publishers for courier in publisher.couriers]
    for publisher in publishers:
        publisher.finish()
    for courier in couriers:
        courier.hurry()
    for courier in couriers:
        courier.join(deadline - NEWEST_ONLY_SHARE * seconds)
    for courier in couriers:
        courier.outbox.keep_only_the_newest()
    for courier in couriers:
        courier.join(deadline)
    give_up(publishers)
    return not any(courier.outbox for courier in couriers)


def give_up(publishers: Sequence[Publisher]) -> None:
    for publisher in publishers:
        publisher.finish()
        for courier in publisher.couriers:
            courier.give_up()


def _destinations(stream: str, settings: EventSettings) -> list[Destination]:
    found: list[Destination] = [Webhook(settings.hook)] if settings.hook else []
    if settings.broker:
        from service.feed.events.mqtt import Mqtt  # paho is an extra

        found.append(Mqtt(settings.broker, stream, partial(say, stream)))
    return found
