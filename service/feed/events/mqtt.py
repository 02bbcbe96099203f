"""Publishing events to a broker. Each stream has a connection, since that has only one will."""

import hashlib
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from m2a.errors import SettingsError
from service.feed.events.destination import (
    ANSWER_SECONDS,
    Destination,
    Undelivered,
    connection_trouble,
)
from service.feed.events.outbox import Event

try:
    from paho.mqtt.client import Client
    from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
    from paho.mqtt.reasoncodes import ReasonCode
except ImportError:
    raise SettingsError("--mqtt needs the `mqtt` extra: pip install 'm2a[mqtt]'") from None

KEEPALIVE_SECONDS = 10  # a broker sends the will after half as long again
TRIES = 4
ONLINE, OFFLINE = b"online", b"offline"


@dataclass(frozen=True)
class Broker:
    name: str
    host: str
    port: int
    prefix: str
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


class Mqtt(Destination):
    """A new client for each connection, since an old one would send its own queue again."""

    def __init__(self, broker: Broker, stream: str) -> None:
        self.name, self._broker = f"the broker at {broker.name}", broker
        self._topic = f"{broker.prefix}/{stream}"  # a stream's name can't hold +, # or /
        self._status_topic = f"{self._topic}/status"
        self._client: Client | None = None
        self._status = OFFLINE
        self._newest: Event | None = None

    def deliver(self, event: Event) -> None:
        with self._connection() as client:
            try:
                _publish(client, self._topic, event.body)
            except Undelivered as failure:  # a broker hangs up on a message that is too large
                raise Undelivered(str(failure), tries=TRIES) from None
            self._newest = event

    def idle(self, *, online: bool) -> bool:
        if self._newest and not self._client:
            self.deliver(self._newest)  # a restarted broker may have forgotten it
        with self._connection() as client:
            self._set_status(client, ONLINE if online else OFFLINE)
            _exchange(client, 0)
        return True

    def close(self) -> None:
        if self._client:
            with self._connection() as client:
                self._set_status(client, OFFLINE)  # a clean goodbye cancels the will
                client.disconnect()

    def _set_status(self, client: Client, status: bytes) -> None:
        if status != self._status:
            _publish(client, self._status_topic, status)
            self._status = status

    @contextmanager
    def _connection(self) -> Iterator[Client]:
        try:
            if not self._client:
                self._client = self._new_client()
                _connect(self._client, self._broker)
                self._status = b""
                self._set_status(self._client, OFFLINE)  # until the backlog is through
            yield self._client
        except Exception as error:  # paho's parser raises what it likes at another protocol
            if self._client and (socket := self._client.socket()):
                with suppress(OSError):
                    socket.close()
            self._client = None
            if isinstance(error, Undelivered):
                raise
            raise Undelivered(connection_trouble(error)) from None

    def _new_client(self) -> Client:
        # The same id ends a dead connection now, whose will would else overwrite a later `online`.
        identity = "m2a" + hashlib.sha256(self._topic.encode()).hexdigest()[:20]
        client = Client(CallbackAPIVersion.VERSION2, identity, reconnect_on_failure=False)
        client.will_set(self._status_topic, OFFLINE, qos=1, retain=True)
        if self._broker.user:
            client.username_pw_set(self._broker.user, self._broker.password)
        if self._broker.tls:
            client.tls_set_context(self._broker.tls)
        return client


def _connect(client: Client, broker: Broker) -> None:
    answers: list[ReasonCode] = []
    client.on_connect = lambda _client, _data, _flags, answer, _more: answers.append(answer)
    client.connect(broker.host, broker.port, KEEPALIVE_SECONDS)
    try:
        _wait(client, client.is_connected)
    except Undelivered:
        if answers and answers[0].is_failure:
            raise Undelivered(f"refuses the connection ({answers[0]})") from None
        raise


def _publish(client: Client, topic: str, payload: bytes) -> None:
    _wait(client, client.publish(topic, payload, qos=1, retain=True).is_published)


def _wait(client: Client, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + ANSWER_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise Undelivered("doesn't answer")
        _exchange(client, 1)


def _exchange(client: Client, seconds: float) -> None:
    """Read, write and ping. A failure closes the socket, but doesn't always return an error."""
    outcome = client.loop(seconds)
    if outcome != MQTTErrorCode.MQTT_ERR_SUCCESS or not client.socket():
        raise Undelivered("has dropped the connection")
