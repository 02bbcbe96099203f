"""What a broker and a hook have in common."""

import os
import ssl
from abc import ABC, abstractmethod

from m2a.network import certificate_trouble
from service.feed.events.latest import Latest
from service.feed.events.outbox import Event

ANSWER_SECONDS = 10


class Undelivered(Exception):
    """Its text is shown, so it holds no secret. After `tries`, an event yields to a newer one."""

    def __init__(self, reason: str, *, tries: int | None = None, retry_seconds: float = 0) -> None:
        super().__init__(reason)
        self.tries, self.retry_seconds = tries, retry_seconds


class Closed(Undelivered):
    """The stream has just left, and may be coming back. That is no outage."""


class Destination(ABC):
    """A way to a broker or a hook. Its methods may block and raise `Undelivered`."""

    name: str

    @abstractmethod
    def deliver(self, event: Event) -> None:
        """Return once the other side has confirmed the event."""

    def for_crossings(self) -> "Destination":
        return self

    def open(self) -> None:
        """Called before the stream's first event, and again if it comes back after `close`."""
        return

    def idle(self, latest: Latest, *, online: bool) -> bool:
        """Called while no event waits. True if the other side is known to be there."""
        return False

    def close(self, *, for_good: bool) -> None:
        """Called after the stream's last event."""
        return


def secret(variable: str) -> str | None:
    """One that was made from a file often ends with a line break."""
    return os.environ.get(variable, "").rstrip("\r\n") or None


def connection_trouble(error: BaseException) -> str:
    """A library's own message may quote a URL or a header, so only the system's is used."""
    if trouble := certificate_trouble(error):
        return trouble
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, TimeoutError):
            return "doesn't answer"
        if isinstance(cause, ssl.SSLError):
            return f"fails at TLS ({cause.reason})"
        if isinstance(cause, OSError) and cause.strerror:
            return f"can't be reached ({cause.strerror})"
        cause = cause.__cause__ or cause.__context__
    return "hangs up, or speaks another protocol"
