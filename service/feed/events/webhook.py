"""Posting events to a URL."""

import ssl
from contextlib import suppress
from dataclasses import dataclass, field

import httpx

from m2a.network import http_client
from service.feed.addresses import without_secrets
from service.feed.events.destination import (
    ANSWER_SECONDS,
    Destination,
    Undelivered,
    connection_trouble,
)
from service.feed.events.outbox import Event
from service.feed.sender import retry_seconds

# These may be one event's fault, which mustn't hold up the events behind it.
TRIES_BY_STATUS = {400: 1, 409: 1, 413: 1, 422: 1, 500: 4}
LONGEST_READ_BYTES = 64 << 10


@dataclass(frozen=True)
class Hook:
    url: str = field(repr=False)
    token: str | None = field(repr=False)
    tls: ssl.SSLContext


class Webhook(Destination):
    def __init__(self, hook: Hook) -> None:
        self.name, self._url = f"the hook at {without_secrets(hook.url)}", hook.url
        # The server's client would send the server's key. Nor are redirects followed.
        self._http = http_client(
            hook.url,
            headers={"Authorization": f"Bearer {hook.token}"} if hook.token else {},
            timeout=ANSWER_SECONDS,
            verify=hook.tls,
        )

    def deliver(self, event: Event) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": event.id}
        try:
            with self._http.stream("POST", self._url, content=event.body, headers=headers) as reply:
                _read_if_short(reply)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise Undelivered(connection_trouble(error)) from None
        if reply.is_success:
            return
        reason = f"answers {reply.status_code}"
        if reply.is_redirect:
            reason += ", and redirects aren't followed"
        if tries := TRIES_BY_STATUS.get(reply.status_code):
            raise Undelivered(reason, tries=tries)
        asked = retry_seconds(reply) if "Retry-After" in reply.headers else 0
        raise Undelivered(reason, retry_seconds=asked)

    def close(self) -> None:
        self._http.close()


def _read_if_short(reply: httpx.Response) -> None:
    """Only the status matters, but a connection is used again only after its body was read."""
    length = reply.headers.get("Content-Length", "")
    if reply.status_code == 204 or (length.isdecimal() and int(length) <= LONGEST_READ_BYTES):
        with suppress(httpx.HTTPError):
            for _ in reply.iter_raw():
                pass
