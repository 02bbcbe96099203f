"""Publishing one stream's events and its status to a broker."""

import json
import math
import time
from collections.abc import Sequence
from itertools import count

from service.feed.events.destination import Destination, Undelivered
from service.feed.events.latest import Latest
from service.feed.events.mqtt.broker import Broker
from service.feed.events.mqtt.connection import OFFLINE, ONLINE, Connection, Dropped, Refused
from service.feed.events.mqtt.discovery import Caution, Discovery
from service.feed.events.mqtt.links import Links
from service.feed.events.options import EventFlags
from service.feed.events.outbox import Event
from service.feed.notices import Troubles

TRIES = 4
HANG_UPS = 3  # in a row, after which an event is taken to be too large
BULKY_FIELDS = ("mask", "boxes", "top", "shares")  # an event that is too large loses these, in turn
# On a shared connection no will withdraws a stream's `online`, so it expires unless it is renewed.
EXPIRY_SECONDS, RENEWAL_SECONDS = 30, 10


class Streams:
    """All streams' ways to one broker."""

    def __init__(self, address: str, options: EventFlags) -> None:
        self._links, self._caution = Links(Broker(address, options)), Caution()

    def expect(self, streams: Sequence[str]) -> None:
        self._links.join(streams)

    def destination(self, stream: str) -> "Mqtt":
        links = self._links
        discovery = Discovery(links, stream, self._caution) if links.broker.discovery else None
        return Mqtt(links, stream, discovery)


class Mqtt(Destination):
    def __init__(self, links: Links, stream: str, discovery: Discovery | None) -> None:
        self.name, self._links, self._stream = links.name, links, stream
        self._topic, self._trimming = links.topic(stream), Troubles(stream)
        self._discovery = discovery
        self._connection: Connection | None = None
        self._status, self._status_at = OFFLINE, 0.0
        self._newest: Event | None = None
        self._is_newest_there = True
        self._room = math.inf

    def deliver(self, event: Event) -> None:
        for hang_ups in count(1):
            connection = self._connect()
            body = self._fitted(event.body, min(connection.room(self._topic), self._room))
            try:
                connection.publish(self._topic, body)
                break
            except Refused as failure:
                raise _refusal(failure) from None
            except Undelivered as failure:
                if not isinstance(failure, Dropped) or not json.loads(body).keys() & BULKY_FIELDS:
                    self._room = math.inf
                    raise Undelivered(str(failure), tries=TRIES) from None
                # Some brokers state no limit, and hang up on whatever is past it.
                self._room = len(body) - 1 if hang_ups >= HANG_UPS else math.inf
        self._newest, self._is_newest_there = event, True

    def for_crossings(self) -> Destination:
        return Crossings(self._links, self._stream)

    def open(self) -> None:
        self._links.join([self._stream])

    def idle(self, latest: Latest, *, online: bool) -> bool:
        connection = self._connect()
        if self._newest and not self._is_newest_there:
            self.deliver(self._newest)  # a restarted broker may have forgotten it
        self._set_status(connection, ONLINE if online else OFFLINE)
        if self._discovery and (summary := latest.summary):
            self._discovery.update(connection, summary)
        return True

    def close(self, *, for_good: bool) -> None:
        if self._discovery:
            self._discovery.close(for_good=for_good)
        self._connection = self._newest = None
        self._links.finish(self._stream)

    def _connect(self) -> Connection:
        connection = self._links.connection(self._stream)
        if connection is not self._connection:
            self._status = b"" if self._links.is_shared(self._stream) else OFFLINE
            self._set_status(connection, OFFLINE)  # until the backlog is through
            self._connection, self._is_newest_there = connection, False
        return connection

    def _set_status(self, connection: Connection, status: bytes) -> None:
        expires, now = self._links.is_shared(self._stream) and status == ONLINE, time.monotonic()
        if status != self._status or (expires and now > self._status_at + RENEWAL_SECONDS):
            connection.set_status(f"{self._topic}/status", status, EXPIRY_SECONDS * expires)
            self._status, self._status_at = status, now

    def _fitted(self, body: bytes, room: float) -> bytes:
        if len(body) <= room:
            return body
        line = json.loads(body)
        for name in (name for name in BULKY_FIELDS if name in line):
            del line[name]
            line["left_out"] = [*line.get("left_out", ()), name]
            if len(body := json.dumps(line).encode()) <= room:
                left_out = ", ".join(line["left_out"])
                self._trimming.note(
                    f"{self.name} limits a packet's size, so events lose {left_out}"
                )
                return body
        self._room = math.inf
        raise Undelivered("limits a packet's size to less than an event's", tries=1)


class Crossings(Destination):
    """Unretained, or each new subscriber would count the last one again."""

    def __init__(self, links: Links, stream: str) -> None:
        self._links, self._stream, self._topic = links, stream, f"{links.topic(stream)}/crossings"
        self.name = f"{self._topic} of {links.name}"

    def deliver(self, event: Event) -> None:
        connection = self._links.connection(self._stream)
        try:
            connection.publish(self._topic, event.body, retained=False)
        except Refused as failure:
            raise _refusal(failure) from None


def _refusal(failure: Refused) -> Undelivered:
    is_outage = failure.reason == "Not authorized"
    return Undelivered(str(failure), tries=None if is_outage else TRIES)
