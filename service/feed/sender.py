"""Handing one stream's frames to a server, which may be away, full, or refuse one of them."""

import time
from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple, Protocol

from m2a.errors import DataError, ImageError, UnavailableError
from m2a.media import encode_png
from m2a.media.video.pacing import Pacer
from m2a.media.video.source import Content, Shot, as_picture
from service.feed.cameras import Camera
from service.feed.notices import Troubles, say


class Outgoing(NamedTuple):
    content: Content
    time: float  # of its capture, in Unix seconds
    about: dict[str, Any]  # for its line
    is_exact: bool = False  # a recording to track, which counts as it does without a server


class Outlet(Protocol):
    """The way to the server: over HTTP, or to the one that started this reader."""

    def send(self, frames: list[Outgoing]) -> float | None:
        """Have them answered and published. It returns how soon the tracks need the next one."""

    def note_loss(self, error: DataError) -> None:
        """The camera gives no frames, and is about to be tried again."""


class Sender:
    def __init__(self, camera: Camera, outlet: Outlet) -> None:
        self._stream, self._troubles, self.outlet = camera.stream, Troubles(camera.stream), outlet
        self._start = float(camera.start or int(time.time()))  # of a recording
        self._may_track, self._is_paced = True, camera.fps is None
        self.pacer = Pacer()
        self.unsent = 0  # frames that couldn't wait for the server

    @property
    def needs_each_reply(self) -> bool:
        """Tracks choose their next frame, and only a reply tells whether a stream has any."""
        return self._is_paced and self._may_track

    def deliver(self, shots: Sequence[Shot], *, waits: bool = True, **more: Any) -> None:
        """Frames that can't be read, or that the server refuses, are named and left."""
        try:
            frames = [self._outgoing(shot, more) for shot in shots]
            while frames and not self._try_to_send(frames):
                if not waits:
                    self.unsent += len(frames)
                    break
        except ImageError as error:
            if len(shots) == 1:
                say(self._stream, f"skipped {shots[0].about.get('file', 'a frame')}: {error}")
            else:  # one bad frame mustn't cost the others
                self.deliver(shots[: len(shots) // 2], waits=waits, **more)
                self.deliver(shots[len(shots) // 2 :], waits=waits, **more)

    def _outgoing(self, shot: Shot, more: dict[str, Any]) -> Outgoing:
        about = {"frame": shot.number, "time": round(shot.time, 3), **shot.about, **more}
        taken = shot.clock or self._start + shot.time
        return Outgoing(shot.content(), taken, about, self._may_track and not shot.clock)

    def _try_to_send(self, frames: list[Outgoing]) -> bool:
        try:
            self.pacer.seconds = self.outlet.send(frames)
        except UnavailableError as error:
            self._troubles.note(f"{error}; waiting")
            time.sleep(error.retry_seconds)
            return False
        self._troubles.end()
        self._may_track = bool(self.pacer.seconds)
        return True


def encode(content: Content, *, lossless: bool = False) -> bytes:
    if isinstance(picture := as_picture(content), bytes):
        return picture
    if lossless or picture.mode != "RGB":  # or deep grey
        return encode_png(picture)
    picture.save(file := BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()
