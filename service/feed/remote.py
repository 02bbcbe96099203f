"""The feeder's way to a server elsewhere."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx

from m2a.errors import DataError, ImageError, ServerError, UnavailableError
from m2a.network import certificate_trouble, http_client, retry_seconds
from service.feed.cameras import Camera
from service.feed.events.publisher import Publisher
from service.feed.sender import Outgoing, encode


@dataclass(frozen=True)
class Remote:
    camera: Camera
    http: httpx.Client
    publisher: Publisher

    def send(self, frames: list[Outgoing]) -> float | None:
        files = [encode(frame.content, lossless=frame.is_exact) for frame in frames]
        lines = send(self.http, self.camera.query, frames, files)
        for frame, file, line in zip(frames, files, lines, strict=True):
            self.publisher.publish(partial(encode, frame.content if frame.is_exact else file), line)
        return lines[-1].get("next_frame_seconds")

    def note_loss(self, error: DataError) -> None:
        """Its status on the broker follows from the lack of answers."""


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
    http: httpx.Client, query: dict[str, Any], frames: Sequence[Outgoing], encoded: Sequence[bytes]
) -> list[dict[str, Any]]:
    """Predict encoded frames, and return each answer with what is known about its frame."""
    files = [
        ("files", (f"frame {each.about['frame']}", file))
        for each, file in zip(frames, encoded, strict=True)
    ]
    query = query | {"times": ",".join(f"{each.time:.6f}" for each in frames)}
    try:
        response = http.post("/predict", params=query, files=files)
    except httpx.TransportError as error:
        if trouble := certificate_trouble(error):
            raise UnavailableError(f"the server {trouble}") from error
        raise UnavailableError(
            "no server answers; start one with `make serve`, or pass --url"
        ) from error
    if response.status_code in (408, 429, 502, 503, 504):
        raise UnavailableError(_reason(response), retry_seconds(response))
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
