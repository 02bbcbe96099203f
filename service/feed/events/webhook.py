"""Posting events to a URL."""

import re
from contextlib import suppress

import httpx

from m2a.errors import SettingsError
from m2a.media.video.addresses import ENCODE_IT, check_url, is_http, without_secrets
from m2a.network import http_client, retry_seconds, trusting
from service.feed.events.destination import (
    ANSWER_SECONDS,
    Destination,
    Undelivered,
    connection_trouble,
    secret,
)
from service.feed.events.outbox import Event

# These may be one event's fault, which mustn't hold up the events behind it.
TRIES_BY_STATUS = {400: 1, 409: 1, 413: 1, 422: 1, 500: 4}
LONGEST_READ_BYTES = 64 << 10


class Webhook(Destination):
    """All streams share it. No error repeats its URL or its login."""

    def __init__(self, address: str, authority: str | None) -> None:
        self.name = f"the hook at {without_secrets(address)}"
        self._url, token = _checked(address), secret("M2A_WEBHOOK_TOKEN")
        if token and not re.fullmatch("[!-~]+", token):
            raise SettingsError("M2A_WEBHOOK_TOKEN must be ASCII, without spaces")
        if token and self._url.userinfo:
            raise SettingsError("give the hook a login in its URL or M2A_WEBHOOK_TOKEN, not both")
        if authority and self._url.scheme != "https":
            raise SettingsError("certificates are for TLS, so start --webhook with https://")
        # The server's client would send the server's key. Nor are redirects followed.
        self._http = http_client(
            address,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=ANSWER_SECONDS,
            verify=trusting(authority, "--webhook-ca"),
            limits=httpx.Limits(max_connections=None),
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


def _checked(address: str) -> httpx.URL:
    if not is_http(address):
        raise SettingsError("--webhook must start with http:// or https://")
    check_url(address)
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(address)
        # A / in a password makes the user name look like a host, which would get the events.
        cut_login = not url.userinfo and url.port and b"@" in url.raw_path
        if url.host and not cut_login and (url.port or 0) <= 65535:
            return url
    raise SettingsError(f"--webhook is not a URL; {ENCODE_IT}")


def _read_if_short(reply: httpx.Response) -> None:
    """Only the status matters, but a connection is used again only after its body was read."""
    length = reply.headers.get("Content-Length", "")
    if reply.status_code == 204 or (length.isdecimal() and int(length) <= LONGEST_READ_BYTES):
        with suppress(httpx.HTTPError):
            for _ in reply.iter_raw():
                pass
