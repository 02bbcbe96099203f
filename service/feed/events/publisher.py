"""What becomes of one stream's answers: a frame is saved, then its line is sent and printed."""

import json
import secrets
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from service.feed.cameras import Camera
from service.feed.events.changes import Changes
from service.feed.events.courier import Courier
from service.feed.events.destination import Destination
from service.feed.events.frames import FrameFolder, prepare_folder
from service.feed.events.latest import Latest, Summary
from service.feed.events.options import EventFlags
from service.feed.events.outbox import Event
from service.feed.events.webhook import Webhook
from service.feed.notices import Troubles, print_line

if TYPE_CHECKING:
    from service.feed.events.mqtt import Streams

OFFLINE_SECONDS = 30  # a playlist's segments may be this far apart
OFFLINE_BATCHES = 3


class Publisher:
    def __init__(
        self,
        camera: Camera,
        options: EventFlags,
        couriers: Sequence[Courier],
        latest: Latest,
        frames: Path | None,
        *,
        prints: bool,
    ) -> None:
        self.couriers, self.wants_lines = couriers, bool(prints or couriers or frames)
        self._changes = Changes(options.hold, options.min_shift) if options.on_change else None
        self._frames, self._latest = frames and FrameFolder(frames, camera.stream), latest
        self._stream, self._prints, self._printing = camera.stream, prints, Troubles(camera.stream)
        self._finished, self._finishing = False, threading.Lock()

    def publish(self, image: Callable[[], bytes], line: dict[str, Any]) -> None:
        if self._finished:
            return
        self._send_crossings(line)
        if not self._changes or self._changes.takes(line):
            self._announce(image, line)
            self._latest.line = line
        elif line.get("events"):
            self._print(json.dumps(line))
        self._latest.answered(line)

    def note(
        self,
        status: str,
        trouble: bool,
        headline: str,
        sentence: str,
        today: Mapping[str, Mapping[str, int]],
    ) -> None:
        """How the camera is doing, and each place's crossings since midnight."""
        places = {place: dict(counts) for place, counts in today.items()}
        self._latest.noted = Summary(status, trouble, headline, sentence, places, is_today=True)

    def finish(self) -> None:
        with self._finishing:
            if self._finished:  # its couriers may be its successor's by now
                return
            self._finished = True
            for courier in self.couriers:
                courier.finish()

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
        if not self._prints:
            return
        try:
            print_line(text)
        except OSError as error:
            if isinstance(error, BrokenPipeError) or not self.couriers:
                raise
            self._printing.note(f"can't print: {error.strerror}; events still go out")


class Publishers:
    """Those of a set of cameras that may change. Only `close` waits for a broker or a hook.

    `is_noted` says whether their `note` will be called.
    """

    def __init__(
        self,
        options: EventFlags,
        frames: Path | None,
        *,
        prints: bool = True,
        is_noted: bool = True,
    ) -> None:
        self._options, self._frames = options, frames
        self._prints, self._is_noted = prints, is_noted
        self._hook = Webhook(options.webhook, options.webhook_ca) if options.webhook else None
        self._mqtt: Streams | None = None
        if options.mqtt:
            from service.feed.events import mqtt  # paho is an extra

            self._mqtt = mqtt.Streams(options.mqtt, options)
        if frames:
            prepare_folder(frames)
        self._present: dict[str, Publisher] = {}
        self._leaving: dict[str, Sequence[Courier]] = {}
        self._has_lost, self._lock = False, threading.RLock()

    def add(self, cameras: Sequence[Camera]) -> list[Publisher]:
        with self._lock:
            for camera in cameras:
                self.remove(camera.stream, for_good=False)
            if self._mqtt:
                self._mqtt.expect([camera.stream for camera in cameras])
            return [self._add(camera) for camera in cameras]

    def remove(self, stream: str, *, for_good: bool) -> None:
        """Its waiting events still go out. If it comes back meanwhile, none of them is lost."""
        with self._lock:
            if publisher := self._present.pop(stream, None):
                publisher.finish()
                self._leaving[stream] = publisher.couriers
                for courier in publisher.couriers:
                    courier.leave(self._options.flush_seconds, for_good=for_good)
            for name, couriers in list(self._leaving.items()):
                if all(courier.has_ended for courier in couriers):
                    self._has_lost |= any(courier.has_lost for courier in couriers)
                    del self._leaving[name]

    def close(self) -> bool:
        """Flush, then give up. True if a stream's newest event or any crossing was lost."""
        for courier in self._leave():
            courier.join()
        return self.give_up()

    def give_up(self) -> bool:
        """As `close`, without the wait."""
        couriers = self._leave()
        for courier in couriers:
            courier.give_up()
        return self._has_lost or any(courier.has_lost for courier in couriers)

    def _add(self, camera: Camera) -> Publisher:
        stream, options = camera.stream, self._options
        couriers = self._leaving.pop(stream, None) or [
            Courier(stream, destination, options.backlog) for destination in self._ways(stream)
        ]
        usual = max(OFFLINE_SECONDS, OFFLINE_BATCHES * camera.batch_size / (camera.fps or 1))
        latest = Latest(options.offline_after or usual, is_noted=self._is_noted)
        for courier in couriers:
            courier.start(latest)
        publisher = Publisher(camera, options, couriers, latest, self._frames, prints=self._prints)
        self._present[stream] = publisher
        return publisher

    def _ways(self, stream: str) -> list[Destination]:
        ways = (self._hook, self._mqtt and self._mqtt.destination(stream))
        return [way for way in ways if way]

    def _leave(self) -> list[Courier]:
        with self._lock:
            for stream in list(self._present):
                self.remove(stream, for_good=False)
            return [courier for couriers in self._leaving.values() for courier in couriers]
