"""One request to a server: when it is tried again, and which error it becomes."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import httpx

from m2a.errors import (
    DataError,
    ImageError,
    ImageTooLargeError,
    M2AError,
    ServerError,
    SettingsError,
    SnapshotError,
    UnavailableError,
    WrongModelError,
)
from m2a.network import certificate_trouble, http_client, retry_seconds

CONNECT_SECONDS = 5
TURNED_AWAY = (408, 429, 503)  # before anything was counted or learned
LOST_ON_THE_WAY = (502, 504)  # a proxy's, which can't know how far the server got
CALLERS_FAULT = (400, 409, 413, 422)
# A refusal holds no class, so that follows from what the request is about, and its status.
KINDS: dict[tuple[type[M2AError], int], type[M2AError]] = {
    (DataError, 413): ImageTooLargeError,
    (ImageError, 409): ServerError,
    (ImageError, 413): ImageTooLargeError,
    (ImageError, 422): SettingsError,
    (SnapshotError, 409): WrongModelError,
}


class Http:
    def __init__(
        self,
        url: str = "http://localhost:8000",
        *,
        key: str | None = None,
        patience: float = 30,
        reconnects: bool = True,
        timeout: float | None = 600,
    ) -> None:
        """Without a `key`, it is M2A_API_KEY or M2A_CAMERA_KEY.

        For `patience` seconds it tries a server that is full or loading, and with `reconnects` also
        one that is away. `timeout` is the longest wait for one answer.
        """
        self._patience, self._reconnects = patience, reconnects
        if key is None:
            key = os.environ.get("M2A_API_KEY") or os.environ.get("M2A_CAMERA_KEY", "")
        if not (key := key.strip()).isprintable():
            raise SettingsError("the server's key must be one line of text")
        address = _checked(url if "://" in url else f"http://{url}")
        self.url = str(address.copy_with(userinfo=b"")).rstrip("/")
        self._http = http_client(
            self.url,
            base_url=address,
            headers={b"Authorization": f"Bearer {key}".encode()} if key else None,
            timeout=httpx.Timeout(timeout, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None),  # one for each thread
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        method: str,
        route: str,
        query: Mapping[str, Any] = {},
        *,
        blames: type[M2AError] = ServerError,
        **body: Any,
    ) -> Any:
        """Any route's JSON, or its file. `blames` is the error for a request that is at fault."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                response = self._http.request(method, route, params=query, **body)
            except httpx.RequestError as cause:
                error, may_repeat = self._failure(cause, method)
            else:
                if response.status_code not in TURNED_AWAY + LOST_ON_THE_WAY:
                    return self._read(response, blames)
                error = UnavailableError(_reason(response), retry_seconds(response))
                may_repeat = response.status_code in TURNED_AWAY or method == "GET"
            if not may_repeat or time.monotonic() + error.retry_seconds > deadline:
                raise error
            time.sleep(error.retry_seconds)

    def stranger(self) -> ServerError:
        return ServerError(f"{self.url} doesn't answer like an m2a server; check the URL")

    def _failure(self, cause: httpx.RequestError, method: str) -> tuple[UnavailableError, bool]:
        if trouble := certificate_trouble(cause):
            return UnavailableError(f"the server at {self.url} {trouble}"), False
        reason = f"no server answers at {self.url}"
        if isinstance(cause, httpx.ConnectError | httpx.ConnectTimeout):
            reason += "; start one with `m2a serve`, or check the URL"
        elif method != "GET":
            return UnavailableError(f"{reason}, which may have taken the request"), False
        return UnavailableError(reason), self._reconnects

    def _read(self, response: httpx.Response, blames: type[M2AError]) -> Any:
        status, content_type = response.status_code, response.headers.get("Content-Type", "")
        if response.is_success and content_type.startswith(("application/octet", "text/csv")):
            return response.content
        kind = KINDS.get((blames, status), blames) if status in CALLERS_FAULT else ServerError
        try:
            reply = response.json()
            if response.is_success:
                return reply
            message = reply["error"]
        except (ValueError, KeyError, TypeError):
            if status != 413:
                raise self.stranger() from None
            message = f"a proxy before {self.url} finds the request too large"
        raise kind(message)


def _checked(url: str) -> httpx.URL:
    """The error doesn't repeat it, since it may hold a password."""
    with suppress(httpx.InvalidURL, ValueError):
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 1 << 16:
            return address
    raise SettingsError("the server's URL must be like http://localhost:8000")


def _reason(response: httpx.Response) -> str:
    reason = "the server is full" if response.status_code == 429 else "the server isn't ready"
    with suppress(ValueError, KeyError, TypeError):  # a proxy answers with a page of its own
        reason += f": {response.json()['error']}"
    return reason
