"""Which connection each stream uses.

A connection has only one will, so a few streams get one each. Many streams share a single one,
and so do a few where the broker allows no more.
"""

import hashlib
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from service.feed.events.destination import Undelivered
from service.feed.events.mqtt.broker import Broker
from service.feed.events.mqtt.connection import OFFLINE, ONLINE, V5, Connection, Terms, negotiate
from service.feed.notices import say

MOST_CONNECTIONS = 8
FAILURE_SECONDS = 0.4  # for so long, one stream's failure to connect stands for the others'


class Links:
    def __init__(self, broker: Broker, streams: Sequence[str]) -> None:
        self.broker, self.name = broker, broker.name
        self.is_shared = len(streams) > MOST_CONNECTIONS
        self._streams, self._unfinished = streams, set(streams)
        self._connections: dict[str, Connection] = {}  # by the topic of their will
        self._connecting = threading.Lock()
        self._terms = Terms()
        self._failure, self._failed_at = "", -FAILURE_SECONDS

    def topic(self, stream: str) -> str:
        return f"{self.broker.prefix}/{stream}"  # a stream's name can't hold +, # or /

    def connection(self, stream: str) -> Connection:
        if connection := self._open_one(stream):
            return connection
        with self._connecting:
            if connection := self._open_one(stream):
                return connection
            if time.monotonic() < self._failed_at + FAILURE_SECONDS:
                raise Undelivered(self._failure)
            try:
                return self._connect_or_share(stream)
            except Undelivered as failure:
                self._failure, self._failed_at = str(failure), time.monotonic()
                raise

    def finish(self, stream: str) -> None:
        connection = self._open_one(stream)
        if connection:
            connection.set_status(f"{self.topic(stream)}/status", OFFLINE)
        self._unfinished.discard(stream)
        if connection and not (self.is_shared and self._unfinished):
            if self.is_shared:
                connection.set_status(self._will_topic(stream), OFFLINE)
            connection.close()

    def _will_topic(self, stream: str) -> str:
        if self.is_shared:
            return f"{self.topic(self._streams[0])}/feeder"
        return f"{self.topic(stream)}/status"

    def _open_one(self, stream: str) -> Connection | None:
        connection = self._connections.get(self._will_topic(stream))
        return connection if connection and connection.is_open else None

    def _connect_or_share(self, stream: str) -> Connection:
        try:
            return self._connect(stream)
        except Undelivered:
            # A broker that turns one stream away while it answers another has reached its limit.
            others = {will: each for will, each in self._connections.items() if each.is_open}
            if self.is_shared or not others:
                raise
            will, other = others.popitem()
            other.set_status(will, OFFLINE)
        self.is_shared = True
        for will, other in self._connections.items():
            with suppress(Undelivered):
                other.set_status(will, OFFLINE)
            other.close()
        will = self._will_topic(stream)
        say(stream, f"{self.name} allows few connections, so the streams share one; see {will}")
        return self._connect(stream)

    def _connect(self, stream: str) -> Connection:
        will = self._will_topic(stream)
        # The same id ends a dead connection now, whose will would else overwrite a later `online`.
        identity = "m2a" + hashlib.sha256(will.removesuffix("/status").encode()).hexdigest()[:20]
        connection = negotiate(self.broker, identity, will)
        if connection.terms.protocol != V5 and connection.terms != self._terms:
            connection.close()  # it may have hung up on better terms for a passing reason
            connection = negotiate(self.broker, identity, will)
        terms, before, self._terms = connection.terms, self._terms, connection.terms
        if before.retain and not terms.retain:
            say(
                stream, f"{self.name} retains nothing, so a new subscriber waits for the next event"
            )
        if before.qos and not terms.qos:
            say(stream, f"{self.name} allows only QoS 0, so it may lose events")
        if self.is_shared:
            connection.set_status(will, ONLINE)
        self._connections[will] = connection
        return connection
