"""A server's streams, used as the library's are. Nothing here imports torch."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from m2a.client.http import Http
from m2a.client.stream import RemoteStream
from m2a.errors import ModelError

__all__ = ["Client", "RemoteStream"]


class Client(Http):
    """A server. Threads can share one, and its connections stay open until `close`."""

    def stream(self, name: str = "default") -> RemoteStream:
        """It asks nothing yet. A stream begins with its first frame or setting."""
        return RemoteStream(self, name)

    def streams(self, **query: Any) -> Iterator[dict[str, Any]]:
        """Each stream's summary. The keywords are those of `GET /streams`, such as `status`."""
        after: str | None = ""
        while after is not None:
            page = self.call("GET", "/streams", query | {"after": after})
            yield from page["streams"]
            after = page["next"]

    def cameras(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/cameras")["cameras"])

    def models(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/models")["models"])

    def reload(self, model: str) -> dict[str, Any]:
        """Load a model again. If that fails, the old one goes on."""
        route = f"/models/{quote(model, safe='')}/reload"
        return dict(self.call("POST", route, blames=ModelError))
