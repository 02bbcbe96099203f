"""One connection to a broker, on the best terms that the broker allows."""

import os
import select
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from m2a.errors import SettingsError
from service.feed.events.destination import ANSWER_SECONDS, Undelivered, connection_trouble
from service.feed.events.mqtt.broker import Broker

try:
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
    from paho.mqtt.packettypes import PacketTypes
    from paho.mqtt.properties import Properties
    from paho.mqtt.reasoncodes import ReasonCode
except ImportError:
    raise SettingsError("--mqtt needs the `mqtt` extra: pip install 'm2a[mqtt]'") from None

ONLINE, OFFLINE = b"online", b"offline"
V5, V3 = MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311
MOST_IN_FLIGHT = 100
POLL_MILLISECONDS = 100
GOODBYE_MILLISECONDS = 500
HEADER_BYTES = 10  # of a PUBLISH, besides its topic


@dataclass(frozen=True)
class Terms:
    protocol: MQTTProtocolVersion = V5
    retain: bool = True
    qos: int = 1
    keepalive: int = 10  # a broker sends the will after half as long again
    named: bool = True  # or else the broker chooses the client's id


# MQTT 5 says what it objects to. An older broker only hangs up, so these are tried in turn.
OLDER_TERMS = [Terms(V3, retain, qos) for qos in (1, 0) for retain in (True, False)]
OBJECTIONS: dict[str, dict[str, Any]] = {
    "Retain not supported": {"retain": False},
    "QoS not supported": {"qos": 0},
    "Client identifier not valid": {"named": False},
}


class Dropped(Undelivered):
    """The broker was reached, and hung up."""

    def __init__(self) -> None:
        super().__init__("has dropped the connection")


class Refused(Undelivered):
    def __init__(self, what: str, reason: ReasonCode) -> None:
        super().__init__(f"refuses {what} ({reason})")
        self.reason = str(reason)


class Connection:
    """Many threads may publish at once. It is never reopened, as paho would resend its queue."""

    def __init__(self, broker: Broker, identity: str, will_topic: str, terms: Terms) -> None:
        self.terms, self.is_open = terms, True
        self._lock = threading.RLock()  # around every call of the client
        self._waiting: dict[int, Future[Any]] = {0: Future()}  # by packet id; 0 is the CONNACK
        self._client = client = Client(
            CallbackAPIVersion.VERSION2,
            identity if terms.named else "",
            protocol=terms.protocol,
            reconnect_on_failure=False,
        )
        client.on_connect = lambda _client, _data, _flags, *answer: self._answered(0, answer)
        client.on_publish = client.on_unsubscribe = lambda _client, _data, number, reason, _: (
            self._answered(number, reason)
        )
        client.max_inflight_messages_set(MOST_IN_FLIGHT)
        client.will_set(will_topic, OFFLINE, terms.qos, terms.retain)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        try:
            client.connect(broker.host, broker.port, terms.keepalive)
        except (OSError, ValueError) as error:
            raise Undelivered(connection_trouble(error)) from None
        connack = self._waiting[0]
        threading.Thread(target=self._exchange, daemon=True).start()
        reason, stated = self._wait(connack)
        if reason.is_failure:
            self.drop()
            raise Refused("the connection", reason)
        self.allowed = replace(
            terms,
            retain=terms.retain and bool(getattr(stated, "RetainAvailable", True)),
            qos=min(terms.qos, getattr(stated, "MaximumQoS", 1)),
            keepalive=min(terms.keepalive, getattr(stated, "ServerKeepAlive", 0) or 0xFFFF),
        )
        self._largest_packet: int = getattr(stated, "MaximumPacketSize", 1 << 28)
        most = min(getattr(stated, "ReceiveMaximum", MOST_IN_FLIGHT), MOST_IN_FLIGHT)
        self._in_flight = threading.Semaphore(most)

    def room(self, topic: str) -> int:
        """The bytes that a message may have."""
        return self._largest_packet - HEADER_BYTES - len(topic.encode())

    def publish(
        self, topic: str, payload: bytes, expiry_seconds: int = 0, *, retained: bool = True
    ) -> None:
        """Return once the broker has the message."""
        properties = None
        if expiry_seconds and self.terms.protocol == V5:
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = expiry_seconds

        def send() -> int | None:
            qos, retain = self.terms.qos, self.terms.retain and retained
            number = self._client.publish(topic, payload, qos, retain, properties).mid
            # QoS 0 has no receipt, but the answer to a later packet is as good as one.
            return number if qos else self._client.unsubscribe(topic)[1]

        with self._in_flight:
            reason = self._ask(send)
        if self.terms.qos and reason.is_failure:
            raise Refused("events", reason)

    def set_status(self, topic: str, status: bytes, expiry_seconds: int = 0) -> None:
        with suppress(Refused):  # a broker's access rules may allow events alone
            self.publish(topic, status, expiry_seconds)

    def ping(self) -> None:
        """Return once the broker has answered a packet that changes nothing."""
        self._ask(lambda: self._client.unsubscribe("m2a")[1])

    def close(self) -> None:
        """A clean goodbye, which cancels the will. Once the broker hangs up, its place is free."""
        with self._lock:
            if self.is_open and (socket := self._client.socket()):
                with suppress(OSError), open(os.dup(socket.fileno()), "rb", 0) as kept:
                    self._client.disconnect()
                    _poll(kept.fileno(), select.POLLIN, GOODBYE_MILLISECONDS)
            self.drop()

    def drop(self) -> None:
        with self._lock:
            self.is_open = False
            if socket := self._client.socket():
                socket.close()
            while self._waiting:
                self._waiting.popitem()[1].set_exception(Dropped())

    def _ask(self, send: Callable[[], int | None]) -> Any:
        with self._lock:
            if not self.is_open or not (number := send()):
                raise Dropped
            answer = self._waiting[number] = Future()
        return self._wait(answer)

    def _answered(self, number: int, answer: object) -> None:
        if waiting := self._waiting.pop(number, None):
            waiting.set_result(answer)

    def _wait(self, answer: "Future[Any]") -> Any:
        try:
            return answer.result(ANSWER_SECONDS)
        except TimeoutError:
            self.drop()
            raise Undelivered("doesn't answer") from None

    def _exchange(self) -> None:
        """Read, write and ping. paho's own loop uses `select`, which ends at descriptor 1,023."""
        client = self._client
        with suppress(Exception):  # paho's parser raises what it likes at another protocol
            while self.is_open and (socket := client.socket()):
                with self._lock:
                    events = select.POLLIN | (select.POLLOUT if client.want_write() else 0)
                    decrypted = isinstance(socket, ssl.SSLSocket) and socket.pending()
                _poll(socket.fileno(), events, 0 if decrypted else POLL_MILLISECONDS)
                with self._lock:
                    if client.loop_read() or client.loop_write() or client.loop_misc():
                        break
        self.drop()


def _poll(descriptor: int, events: int, milliseconds: int) -> None:
    ready = select.poll()
    ready.register(descriptor, events)
    ready.poll(milliseconds)


def negotiate(broker: Broker, identity: str, will_topic: str) -> Connection:
    """A connection whose status is `offline`, as its will is."""
    terms, older = Terms(), iter(OLDER_TERMS)
    while True:
        try:
            connection = Connection(broker, identity, will_topic, terms)
            if connection.allowed == terms:
                connection.set_status(will_topic, OFFLINE)
                return connection
            connection.close()
            terms = connection.allowed
        except (Dropped, Refused) as failure:
            reason = failure.reason if isinstance(failure, Refused) else None
            if reason in (None, "Unsupported protocol version"):
                lesser = next(older, None)
                lesser = lesser and replace(lesser, named=terms.named)
            else:
                lesser = replace(terms, **OBJECTIONS.get(reason, {}))
            if lesser in (None, terms):
                raise
            terms = lesser
