"""Sending one stream's frames, and reading what comes back."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from m2a.errors import ImageError, ServerError
from m2a.network import certificate_trouble, http_client

RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 300.0


class Unavailable(ServerError):
    """The server is away, loading or full; the same request may do later."""

    def __init__(self, reason: str, retry_seconds: float = RETRY_SECONDS) -> None:
        super().__init__(reason)
        self.retry_seconds = retry_seconds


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
    http: httpx.Client, query: dict[str, Any], frames: Sequence[tuple[bytes, dict[str, Any]]]
) -> list[dict[str, Any]]:
    """Predict encoded frames, and return each answer with what is known about its frame."""
    files = [("files", (f"frame {about['frame']}", image)) for image, about in frames]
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
    return [reply | about | prediction for (_, about), prediction in pairs]


def _reason(response: httpx.Response) -> str:
    reason = "the server is full" if response.status_code == 429 else "the server isn't ready"
    with suppress(ValueError, KeyError, TypeError):  # a proxy answers with a page of its own
        reason += f": {response.json()['error']}"
    return reason


def retry_seconds(response: httpx.Response) -> float:
    """`Retry-After` holds whole seconds or a date."""
    text = response.headers.get("Retry-After", "")
    try:
        seconds = (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except ValueError:
        return RETRY_SECONDS
    return min(max(seconds, RETRY_SECONDS), LONGEST_RETRY_SECONDS)
