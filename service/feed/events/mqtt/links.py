"""Which connection each stream uses.

A connection has only one will, so a few streams get one each. Many streams share a single one,
and so do a few where the broker allows no more.
"""

import hashlib
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from service.feed.events.destination import Closed, Undelivered
from service.feed.events.mqtt.broker import Broker
from service.feed.events.mqtt.connection import OFFLINE, ONLINE, V5, Connection, Terms, negotiate
from service.feed.notices import say

MOST_CONNECTIONS = 8
FAILURE_SECONDS = 0.4  # for so long, one stream's failure to connect stands for the others'


class Links:
    def __init__(self, broker: Broker) -> None:
        self.broker, self.name = broker, broker.name
        self._wills: dict[str, str] = {}  # each stream's connection, by the topic of its will
        self._connections: dict[str, Connection] = {}
        self._joining, self._connecting = threading.Lock(), threading.Lock()
        self._terms, self._is_limited = Terms(), False
        self._failure, self._failed_at = "", -FAILURE_SECONDS

    def join(self, streams: Sequence[str]) -> None:
        """It never waits, and those that have joined before keep their connections."""
        with self._joining:
            new = [stream for stream in streams if stream not in self._wills]
            shares = self._is_limited or len(self._wills) + len(new) > MOST_CONNECTIONS
            for stream in new:
                self._wills[stream] = self._shared_will(stream) if shares else self._status(stream)

    def is_shared(self, stream: str) -> bool:
        return self.will_topic(stream) != self._status(stream)

    def will_topic(self, stream: str) -> str:
        if will := self._wills.get(stream):
            return will
        raise Closed("is closed")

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
        with suppress(Undelivered):
            if connection := self._open_one(stream):
                connection.set_status(self._status(stream), OFFLINE)
        with self._connecting:  # a successor with the same id mustn't overtake this goodbye
            with self._joining:
                will = self._wills.pop(stream)
                if will in self._wills.values():
                    return
            if connection := self._connections.pop(will, None):
                with suppress(Undelivered):
                    if will != self._status(stream):
                        connection.set_status(will, OFFLINE)
                connection.close()

    def _status(self, stream: str) -> str:
        return f"{self.topic(stream)}/status"

    def _shared_will(self, first: str) -> str:
        in_use = (will for will in self._wills.values() if will.endswith("/feeder"))
        return next(in_use, f"{self.topic(first)}/feeder")

    def _open_one(self, stream: str) -> Connection | None:
        connection = self._connections.get(self.will_topic(stream))
        return connection if connection and connection.is_open else None

    def _connect_or_share(self, stream: str) -> Connection:
        try:
            return self._connect(stream)
        except Undelivered:
            # A broker that turns one stream away while it answers another has reached its limit.
            others = [each for each in self._connections.values() if each.is_open]
            if self._is_limited or not others:
                raise
            others[-1].ping()
        with self._joining:
            self._is_limited, shared = True, self._shared_will(next(iter(self._wills)))
            self._wills = dict.fromkeys(self._wills, shared)
        for will in self._connections.keys() - {shared}:
            other = self._connections.pop(will)
            with suppress(Undelivered):
                other.set_status(will, OFFLINE)
            other.close()
        say(stream, f"{self.name} allows few connections, so the streams share one; see {shared}")
        return self._open_one(stream) or self._connect(stream)

    def _connect(self, stream: str) -> Connection:
        will = self.will_topic(stream)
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
        if self.is_shared(stream):
            connection.set_status(will, ONLINE)
        self._connections[will] = connection
        return connection
