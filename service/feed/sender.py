"""Sending one stream's frames, and reading what comes back."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from io import BytesIO
from typing import Any, NamedTuple

import httpx
from PIL import Image

from m2a.errors import ImageError, ServerError
from m2a.media import encode_png
from m2a.media.video.pacing import Pacer
from m2a.media.video.source import Shot
from m2a.network import RETRY_SECONDS, certificate_trouble, http_client, retry_seconds
from service.feed.cameras import Camera
from service.feed.events.publisher import Publisher
from service.feed.notices import Troubles, say


class Unavailable(ServerError):
    """The server is away, loading or full; the same request may do later."""

    def __init__(self, reason: str, retry_seconds: float = RETRY_SECONDS) -> None:
        super().__init__(reason)
        self.retry_seconds = retry_seconds


class Outgoing(NamedTuple):
    picture: Image.Image | bytes  # for --save-frames; the file itself, unless that is lossless
    file: bytes
    time: float  # of its capture, in Unix seconds
    about: dict[str, Any]


class Sender:
    def __init__(self, camera: Camera, http: httpx.Client, publisher: Publisher) -> None:
        self._stream, self._query = camera.stream, camera.query
        self._http, self._publisher, self._troubles = http, publisher, Troubles(camera.stream)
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
        """A recording to track goes without loss, so that it counts as it does without a server."""
        picture, lossless = shot.picture(), self._may_track and not shot.clock
        file = encode(picture, lossless=lossless)
        about = {"frame": shot.number, "time": round(shot.time, 3), **shot.about, **more}
        taken = shot.clock or self._start + shot.time
        return Outgoing(picture if lossless else file, file, taken, about)

    def _try_to_send(self, frames: list[Outgoing]) -> bool:
        try:
            lines = send(self._http, self._query, frames)
        except Unavailable as error:
            self._troubles.note(f"{error}; waiting")
            time.sleep(error.retry_seconds)
            return False
        self._troubles.end()
        self.pacer.seconds = lines[-1].get("next_frame_seconds")
        self._may_track = bool(self.pacer.seconds)
        for frame, line in zip(frames, lines, strict=True):
            self._publisher.publish(partial(encode, frame.picture), line)
        return True


def encode(picture: Image.Image | bytes, *, lossless: bool = False) -> bytes:
    if isinstance(picture, bytes):
        return picture
    if lossless or picture.mode != "RGB":  # or deep grey
        return encode_png(picture)
    picture.save(file := BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def connect(url: str) -> httpx.Client:
    key = os.environ.get("M2A_API_KEY") or os.environ.get("M2A_CAMERA_KEY")
    url = url if "://" in url else f"http://{url}"
    try:
        return http_client(
            url,
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(600, connect=5),
            limits=httpx.Limits(max_connections=None),  # one for each camera
        )
    except httpx.InvalidURL as error:
        raise ServerError(f"--url is not a URL: {error}") from error


def send(
    http: httpx.Client, query: dict[str, Any], frames: Sequence[Outgoing]
) -> list[dict[str, Any]]:
    """Predict encoded frames, and return each answer with what is known about its frame."""
    files = [("files", (f"frame {each.about['frame']}", each.file)) for each in frames]
    query = query | {"times": ",".join(f"{each.time:.6f}" for each in frames)}
    try:
        response = http.post("/predict", params=query, files=files)
    except httpx.TransportError as error:
        if trouble := certificate_trouble(error):
            raise Unavailable(f"the server {trouble}") from error
        raise Unavailable(
            "no server answers; start one with `make serve`, or pass --url"
        ) from error
    if response.status_code in (408, 429, 502, 503, 504):
        raise Unavailable(_reason(response), retry_seconds(response))
    try:
        reply = response.json()
        if response.is_error:
            kind = ImageError if response.status_code in (400, 413) else ServerError
            raise kind(reply["error"])
        predictions = reply.pop("predictions")
    except (ValueError, KeyError):
        raise ServerError(f"--url isn't an m2a server: it answers {response.status_code}") from None
    pairs = zip(frames, predictions, strict=True)
    return [reply | frame.about | prediction for frame, prediction in pairs]


def _reason(response: httpx.Response) -> str:
    reason = "the server is full" if response.status_code == 429 else "the server isn't ready"
    with suppress(ValueError, KeyError, TypeError):  # a proxy answers with a page of its own
        reason += f": {response.json()['error']}"
    return reason
