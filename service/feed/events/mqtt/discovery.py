"""Keeping Home Assistant up to date with one stream. No failure of this is an event's."""

import json
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from service.feed.events.destination import Undelivered
from service.feed.events.latest import Summary
from service.feed.events.mqtt import device
from service.feed.events.mqtt.connection import Connection, Refused
from service.feed.events.mqtt.links import Links
from service.feed.notices import Troubles

LEAST_SECONDS = 1  # between two states, since Home Assistant records each
RENEWAL_SECONDS = device.EXPIRY_SECONDS / 3
SUBSCRIBING_SECONDS = 2  # a new entity misses the states that come before it has subscribed
REPEAT_SECONDS = 60  # for a config that the broker has refused, or doesn't retain
FIRST_PAUSE_SECONDS, PAUSE_GROWTH = 5, 10
ADVICE = "so Home Assistant doesn't see this camera; allow that, or pass --mqtt-discovery off"


@dataclass
class Caution:
    """Some brokers hang up on a forbidden topic, so one stream tries at a time, and seldom."""

    hang_ups: int = 0
    until: float = -math.inf
    turn: threading.Lock = field(default_factory=threading.Lock)


class Discovery:
    """The config is retained. The state isn't, or a dead camera's last would come back as new."""

    def __init__(self, links: Links, stream: str, caution: Caution) -> None:
        self._links, self._stream, self._caution = links, stream, caution
        self._topic, self._troubles = links.topic(stream), Troubles(stream)
        self._config_topic = f"{links.broker.discovery}/device/{device.key(self._topic)}/config"
        self._connection: Connection | None = None  # which has carried the config
        self._summary: Summary | None = None
        self._config: device.Json = {"components": {}}
        self._state: device.Json = {}
        self._next_at = self._renewal_at = self._repeat_at = -math.inf

    def update(self, connection: Connection, summary: Summary) -> None:
        now = time.monotonic()
        if now < max(self._next_at, self._caution.until):
            return
        self._next_at = now + LEAST_SECONDS
        if self._summary and not summary.line:  # a camera that reconnects keeps its entities
            summary = replace(summary, line={**self._summary.line, "uncertain": True})
        self._summary, will = summary, self._links.will_topic(self._stream)
        config = device.config_of(self._stream, self._topic, will, summary)
        state = device.state_of(summary)
        if config != self._config or connection is not self._connection or now > self._repeat_at:
            with self._caution.turn, self._trying():
                if time.monotonic() >= self._caution.until:
                    self._announce(connection, config, state)
        elif state != self._state or now > self._renewal_at:
            with self._trying():
                self._send_state(connection, state)

    def close(self, *, for_good: bool) -> None:
        connection, self._connection, self._next_at = self._connection, None, -math.inf
        with suppress(Undelivered):
            if for_good and time.monotonic() >= self._caution.until:
                self._links.connection(self._stream).publish(self._config_topic, b"")
            elif connection:
                self._send_state(connection, self._state | {"running": False})

    def _announce(self, connection: Connection, config: device.Json, state: device.Json) -> None:
        if (withdrawing := device.with_withdrawals(config, self._config)) != config:
            _send(connection, self._config_topic, withdrawing, retained=True)
        _send(connection, self._config_topic, config, retained=True)
        self._config = config
        self._send_state(connection, state)
        now, self._connection, self._caution.hang_ups = time.monotonic(), connection, 0
        self._repeat_at = math.inf if connection.terms.retain else now + REPEAT_SECONDS
        self._renewal_at = now + SUBSCRIBING_SECONDS

    def _send_state(self, connection: Connection, state: device.Json) -> None:
        _send(connection, f"{self._topic}/summary", state, retained=False)
        self._state, self._renewal_at = state, time.monotonic() + RENEWAL_SECONDS

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Forbidden as failure:
            self._next_at = time.monotonic() + REPEAT_SECONDS
            self._troubles.note(f"{self._links.name} {failure}, {ADVICE}")
        except Undelivered:
            caution, now = self._caution, time.monotonic()
            if now >= caution.until:  # one outage fails many streams
                caution.until = now + FIRST_PAUSE_SECONDS * PAUSE_GROWTH**caution.hang_ups
                caution.hang_ups += 1
            if caution.hang_ups > 1:
                self._troubles.note(f"{self._links.name} hangs up on discovery, {ADVICE}")


class Forbidden(Undelivered):
    """The broker won't have this message, and the connection still stands."""


def _send(connection: Connection, topic: str, message: device.Json, *, retained: bool) -> None:
    body = json.dumps(message, separators=(",", ":")).encode()
    if len(body) > connection.room(topic):
        raise Forbidden(f"takes no packet of {len(body)} bytes")
    try:
        connection.publish(topic, body, retained=retained)
    except Refused as failure:
        raise Forbidden(f"refuses {topic} ({failure.reason})") from None
