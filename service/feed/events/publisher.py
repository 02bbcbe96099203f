"""What becomes of one stream's answers: a frame is saved, then its line is sent and printed."""

import json
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from service.feed.cameras import Camera
from service.feed.events.changes import Changes
from service.feed.events.courier import Courier
from service.feed.events.destination import Destination
from service.feed.events.frames import FrameFolder
from service.feed.events.options import EventOptions
from service.feed.events.outbox import Event
from service.feed.events.webhook import Webhook
from service.feed.notices import Troubles, print_line

OFFLINE_SECONDS = 30  # a playlist's segments may be this far apart
OFFLINE_BATCHES = 3
NEWEST_ONLY_SHARE = 0.4  # of the time for flushing


class Publisher:
    def __init__(self, camera: Camera, options: EventOptions, to: Sequence[Destination]) -> None:
        self._changes = Changes(options.hold, options.min_shift) if options.on_change else None
        self._frames = options.save_frames and FrameFolder(options.save_frames, camera.stream)
        self._stream, self._printing = camera.stream, Troubles(camera.stream)
        usual = max(OFFLINE_SECONDS, OFFLINE_BATCHES * camera.batch_size / (camera.fps or 1))
        self._offline_after, self._online_until = options.offline_after or usual, 0.0
        self._finished, self._finishing = False, threading.Lock()
        self.couriers = [Courier(camera.stream, d, options.backlog, self._is_online) for d in to]

    def publish(self, image: Callable[[], bytes], line: dict[str, Any]) -> None:
        if self._finished:
            return
        self._send_crossings(line)
        if not self._changes or self._changes.takes(line):
            self._announce(image, line)
        elif line.get("events"):
            self._print(json.dumps(line))
        self._online_until = time.monotonic() + self._offline_after

    def finish(self) -> None:
        with self._finishing:
            self._finished = True
        for courier in self.couriers:
            courier.finish()

    def _is_online(self) -> bool:
        return time.monotonic() < self._online_until

    def _send_crossings(self, line: dict[str, Any]) -> None:
        with self._finishing:
            for crossing in () if self._finished else line.get("events", ()):
                body = json.dumps({"stream": self._stream, **crossing}).encode()
                for courier in self.couriers:
                    courier.put_crossing(Event(crossing["id"], body))

    def _announce(self, image: Callable[[], bytes], line: dict[str, Any]) -> None:
        event_id, now = secrets.token_hex(8), datetime.now(UTC)
        if self.couriers or self._frames:
            line = line | {"id": event_id, "answered": now.isoformat(timespec="milliseconds")}
        if self._frames:
            line["saved"] = self._frames.save(image(), now, event_id)
        text = json.dumps(line)
        with self._finishing:
            if self._finished:  # by a signal, while the frame was saved
                return
            for courier in self.couriers:
                courier.put(Event(event_id, text.encode()))
        self._print(text)

    def _print(self, text: str) -> None:
        try:
            print_line(text)
        except OSError as error:
            if isinstance(error, BrokenPipeError) or not self.couriers:
                raise
            self._printing.note(f"can't print: {error.strerror}; events still go out")


def publishers_for(cameras: Sequence[Camera], options: EventOptions) -> list[Publisher]:
    hook = [Webhook(options.webhook, options.webhook_ca)] if options.webhook else []
    if not options.mqtt:
        return [Publisher(camera, options, hook) for camera in cameras]
    from service.feed.events.mqtt import Mqtt  # paho is an extra
    from service.feed.events.mqtt.broker import Broker
    from service.feed.events.mqtt.links import Links

    links = Links(Broker(options.mqtt, options), [camera.stream for camera in cameras])
    return [Publisher(camera, options, [*hook, Mqtt(links, camera.stream)]) for camera in cameras]


def flush(publishers: Sequence[Publisher], seconds: float) -> None:
    """The last moments are kept for each stream's newest event."""
    deadline, couriers = time.monotonic() + seconds, _finished(publishers)
    for courier in couriers:
        courier.hurry()
    for courier in couriers:
        courier.join(deadline - NEWEST_ONLY_SHARE * seconds)
    for courier in couriers:
        courier.outbox.keep_only_the_newest()
    for courier in couriers:
        courier.join(deadline)


def give_up(publishers: Sequence[Publisher]) -> None:
    for courier in _finished(publishers):
        courier.give_up()


def has_lost_events(publishers: Sequence[Publisher]) -> bool:
    """Whether any stream's newest is still waiting, or a crossing didn't get through."""
    return any(courier.has_lost for publisher in publishers for courier in publisher.couriers)


def _finished(publishers: Sequence[Publisher]) -> list[Courier]:
    for publisher in publishers:
        publisher.finish()
    return [courier for publisher in publishers for courier in publisher.couriers]
