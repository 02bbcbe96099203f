"""The server, as a replay sees it."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx

from evaluation.shapes import ModelShape
from m2a.cli import DEFAULT_URL
from m2a.errors import ServerError
from m2a.network import certificate_trouble, http_client

PATIENCE_SECONDS = 600  # for a server that is loading its model, or full


class Client:
    def __init__(self, url: str = DEFAULT_URL) -> None:
        key = os.environ.get("M2A_API_KEY")
        self.url = url if "://" in url else f"http://{url}"
        self._http = http_client(
            self.url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(None, connect=10),  # a step of a large model on a CPU is slow
        )
        self.model = self.call("GET", "/model")
        try:
            ModelShape.model_validate(self.model)
        except ValueError as error:
            raise self._not_ours() from error

    def call(self, method: str, route: str, *, raw: bool = False, **arguments: Any) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        try:
            while True:
                response = self._http.request(method, self.url.rstrip("/") + route, **arguments)
                if "Retry-After" not in response.headers or time.monotonic() > deadline:
                    break
                time.sleep(float(response.headers["Retry-After"]))
            body = response.content if raw and response.is_success else response.json()
            if response.is_error:
                raise ServerError(f"{method} {route} was refused: {response.json()['error']}")
        except (httpx.TransportError, httpx.InvalidURL) as error:
            if trouble := certificate_trouble(error):
                raise ServerError(f"the server at {self.url} {trouble}") from error
            raise ServerError(
                f"no server answers at {self.url}; start one with `make serve` or "
                "`m2a serve`, or pass --url"
            ) from error
        except (ValueError, KeyError, TypeError) as error:
            raise self._not_ours() from error
        return body

    def _not_ours(self) -> ServerError:
        return ServerError(f"{self.url} doesn't answer like an m2a server; check --url")

    @contextmanager
    def stream(self, settings: Mapping[str, Any]) -> Iterator["RemoteStream"]:
        """A stream of our own, removed afterwards."""
        stream = RemoteStream(self, f"replay-{secrets.token_hex(6)}")
        try:
            stream.call("PATCH", "/settings", json=settings)
            yield stream
        finally:
            with suppress(ServerError):
                stream.call("DELETE", "/streams")

    def try_out(self, settings: Mapping[str, Any]) -> Any:
        """The state of a new stream with these settings, so that a mistake in them shows early."""
        with self.stream(settings) as stream:
            return stream.call("GET", "/state")


@dataclass(frozen=True)
class RemoteStream:
    client: Client
    name: str

    def call(self, method: str, route: str, query: Mapping[str, Any] = {}, **arguments: Any) -> Any:
        return self.client.call(method, route, params={"stream": self.name, **query}, **arguments)

    def snapshot(self) -> bytes:
        """The file, which the server doesn't keep."""
        route = f"/snapshots/{self.call('POST', '/snapshots')['id']}"
        try:
            return bytes(self.call("GET", route, raw=True))
        finally:
            self.call("DELETE", route)

    def predict(self, images: Sequence[bytes], **query: float) -> Any:
        # The files are numbered, so that their names can't tell the server anything.
        files = [("files", (str(number), image)) for number, image in enumerate(images)]
        return self.call("POST", "/predict", query, files=files)
