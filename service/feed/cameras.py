"""Feeding one camera. A recording waits for the server; a live source never falls behind."""

import threading
import time
from collections import deque
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import httpx

from m2a.data.tables import read_table
from m2a.errors import DataError, ImageError
from service.feed.sender import RETRY_SECONDS, Unavailable, say, send
from service.feed.sources import Shot, is_live, shots, without_secrets

LONGEST_PAUSE_SECONDS = 10
REPORT_SECONDS = 10


@dataclass
class Camera:
    stream: str
    source: str
    fps: float | None
    batch_size: int
    adapt: bool = True

    def feed(self, http: httpx.Client) -> None:
        (_Live if is_live(self.source) else _Recording)(self, http).run()


def read_cameras(path: Path, fps: float | None, batch_size: int, adapt: bool) -> list[Camera]:
    """A CSV of `stream,source`, and optionally `fps` and `batch_size`."""
    cameras: dict[str, Camera] = {}
    for row in read_table(path, ["stream", "source"]):
        stream, source = row["stream"], row["source"]
        if stream in cameras:
            raise DataError(
                f"{path} names the stream {without_secrets(stream)} twice; give each camera its own"
            )
        try:
            own_fps = float(row["fps"].replace(",", ".")) if row.get("fps") else fps
            own_batch = int(row.get("batch_size") or batch_size)
            if own_batch < 1 or not 0 <= (own_fps or 0) < float("inf"):
                raise ValueError
        except ValueError:
            raise DataError(
                f"{path}: fps and batch_size of {without_secrets(stream)} must be positive numbers"
            ) from None
        source = source if is_live(source) else str(path.parent / source)
        cameras[stream] = Camera(stream, source, own_fps, own_batch, adapt)
    if not cameras:
        raise DataError(f"{path} lists no cameras")
    return list(cameras.values())


class _Feeding:
    def __init__(self, camera: Camera, http: httpx.Client) -> None:
        self.camera, self.http = camera, http
        self._trouble = ""

    def try_to_send(self, frames: list[tuple[bytes, dict[str, Any]]]) -> bool:
        """False if the server couldn't take them now. Frames that it refuses are named and left."""
        try:
            send(self.http, {"stream": self.camera.stream, "adapt": self.camera.adapt}, frames)
        except Unavailable as error:
            if str(error) != self._trouble:
                say(self.camera.stream, f"{error}; waiting")
            self._trouble = str(error)
            time.sleep(RETRY_SECONDS)
            return False
        except ImageError as error:
            if len(frames) > 1:
                raise
            say(self.camera.stream, f"skipped {frames[0][1].get('file', 'a frame')}: {error}")
        self._trouble = ""
        return True


class _Recording(_Feeding):
    def run(self) -> None:
        source = shots(self.camera.source, self.camera.fps)
        while batch := list(islice(source, self.camera.batch_size)):
            self._deliver([(shot.encode(), shot.about) for shot in batch])

    def _deliver(self, frames: list[tuple[bytes, dict[str, Any]]]) -> None:
        try:
            while not self.try_to_send(frames):
                pass
        except ImageError:  # one bad file mustn't cost the others
            self._deliver(frames[: len(frames) // 2])
            self._deliver(frames[len(frames) // 2 :])


class _Live(_Feeding):
    def __init__(self, camera: Camera, http: httpx.Client) -> None:
        super().__init__(camera, http)
        self._newest: deque[Shot] = deque(maxlen=camera.batch_size)
        self._arrived = threading.Condition()
        self._dropped = self._reported = 0
        self._reported_at = 0.0

    def run(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()
        while True:
            with self._arrived:
                self._arrived.wait_for(
                    lambda: len(self._newest) == self._newest.maxlen, REPORT_SECONDS
                )
                batch = [self._newest.popleft() for _ in range(len(self._newest))]
            frames = [(shot.encode(), shot.about | {"dropped": self._dropped}) for shot in batch]
            if frames and not self.try_to_send(frames):
                with self._arrived:
                    self._dropped += len(frames)
            if (
                self._dropped > self._reported
                and time.monotonic() - self._reported_at > REPORT_SECONDS
            ):
                self._reported, self._reported_at = self._dropped, time.monotonic()
                say(self.camera.stream, f"dropped {self._reported} frames so far, to stay live")

    def _watch(self) -> None:
        camera, pause, said = self.camera, RETRY_SECONDS, ""
        while True:
            trouble = f"{without_secrets(camera.source)} has ended"
            try:
                for shot in shots(camera.source, camera.fps):
                    pause, said = RETRY_SECONDS, ""
                    with self._arrived:
                        self._dropped += len(self._newest) == self._newest.maxlen
                        self._newest.append(shot)
                        self._arrived.notify()
            except DataError as error:
                trouble = str(error)
            if trouble != said:
                say(camera.stream, f"{trouble}; reconnecting")
            time.sleep(pause)
            pause, said = min(2 * pause, LONGEST_PAUSE_SECONDS), trouble
