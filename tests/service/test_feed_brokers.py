"""Brokers that limit their clients, and the end of a run."""

import json
import os
import resource
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from tests.service.test_feed import feeding, lines
from tests.service.test_feed_events import (
    hook,
    labels,
    mosquitto,
    publish,
    publishing,
    subscribed,
)
from tests.support.cameras import certificate, files, picture, web_server
from tests.support.processes import eventually, free_port


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(2):
        (tmp_path / f"photos/{number}.jpg").write_bytes(picture(number))
    return tmp_path / "photos"


@contextmanager
def limited(folder, *limits):
    port = free_port()
    with (
        mosquitto(folder, port, "allow_anonymous true", *limits) as broker,
        subscribed(port) as heard,
    ):
        yield port, heard, broker


@contextmanager
def without_mqtt_5(port):
    """The port of a way to the broker that turns MQTT 5 away, as an older broker does."""

    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Gate(BaseRequestHandler):
        def handle(self):
            if b"MQTT\x05" in self.request.recv(64, socket.MSG_PEEK):
                self.request.recv(65536)
                return self.request.sendall(b"\x20\x02\x00\x01")
            with socket.create_connection(("127.0.0.1", port)) as broker:
                threading.Thread(target=carry, args=[broker, self.request], daemon=True).start()
                return carry(self.request, broker)

    with ThreadingTCPServer(("127.0.0.1", 0), Gate) as gate:
        threading.Thread(target=gate.serve_forever, args=[0.01], daemon=True).start()
        gate.daemon_threads = True
        yield gate.server_address[1]
        gate.shutdown()


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "limits",
    [
        ["retain_available false"],
        ["max_qos 0"],
        ["retain_available false", "max_qos 0", "max_inflight_messages 1"],
    ],
)
def test_events_arrive_whatever_the_broker_forbids(tmp_path, limits, is_old, capsys):
    with limited(tmp_path, *limits) as (port, heard, _), without_mqtt_5(port) as old:
        with publishing("--mqtt", f"127.0.0.1:{old if is_old else port}") as publisher:
            publish(publisher, *"abc")
            assert publisher.flush()
        eventually(lambda: labels(heard("m2a/tank")) == list("abc"))
    assert capsys.readouterr().err.count("retains nothing") == ("retain" in limits[0])


@pytest.mark.parametrize("limit", ["max_packet_size", "message_size_limit"])
def test_an_event_that_is_too_large_arrives_without_its_mask(tmp_path, limit, capsys):
    with limited(tmp_path, f"{limit} 500") as (port, heard, _):
        with publishing("--mqtt", f"127.0.0.1:{port}") as publisher:
            publisher.publish(b"", {"label": "a", "mask": "A" * 900, "shares": {"a": 1}})
            assert publisher.flush()
        event = json.loads(eventually(lambda: heard("m2a/tank"))[0])
    assert (event["shares"], event["left_out"]) == ({"a": 1}, ["mask"])
    assert "events lose mask" in capsys.readouterr().err


def test_events_arrive_past_descriptor_1024(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2048), hard))
    with limited(tmp_path) as (port, heard, _), ExitStack() as stack:
        for _ in range(1030):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        with publishing("--mqtt", f"127.0.0.1:{port}") as publisher:
            publish(publisher, "a")
            assert publisher.flush()
        assert labels(eventually(lambda: heard("m2a/tank"))) == ["a"]


@pytest.mark.parametrize(("count", "connections"), [(2, 2), (3, 2), (12, 99)])
def test_many_streams_share_a_connection_and_a_few_keep_their_wills(
    server, photos, tmp_path, count, connections
):
    streams = [server.stream() for _ in range(count)]
    topics = [f"m2a/{stream.name}" for stream in streams]
    with (
        web_server(files(photos)) as camera,
        limited(tmp_path, f"max_connections {connections + 1}") as (port, heard, broker),
    ):
        rows = (f"{stream.name},http://{camera}/0.jpg" for stream in streams)
        (tmp_path / "cameras.csv").write_text("\n".join(["stream,source", *rows]))
        flags = ["--url", server.url, "--no-adapt", "--mqtt", f"127.0.0.1:{port}"]
        with feeding("--cameras", tmp_path / "cameras.csv", *flags):
            eventually(lambda: all(heard(t) and "online" in heard(f"{t}/status") for t in topics))
        wills = [f"{topic}/status" for topic in topics] if count == 2 else [f"{topics[0]}/feeder"]
        eventually(lambda: all(heard(will)[-2:] == ["online", "offline"] for will in wills))
        assert broker.errors.count(" as m2a") == {2: 2, 3: 3, 12: 1}[count]
    for stream in streams:
        stream.call("DELETE", "/streams")


def test_a_strict_python_says_that_it_is_the_cause(tmp_path, monkeypatch, capsys):
    def as_in_python_3_13(*arguments, usual=ssl.create_default_context, **options):
        context = usual(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    ca, key = certificate(tmp_path, "authority")
    host = certificate(tmp_path, "host", "IP:127.0.0.1", "-CA", ca, "-CAkey", key)
    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    said = []
    with (
        web_server(files(tmp_path), host) as address,
        publishing("--webhook", f"https://{address}", "--webhook-ca", ca) as publisher,
    ):
        publish(publisher, "a")
        eventually(lambda: said.append(capsys.readouterr().err) or any(said))
    assert "since 3.13, Python makes strict" in "".join(said)


@pytest.mark.parametrize("signals", [1, 2])
def test_a_signal_during_the_flush_leaves_events_flushed_or_counted(server, photos, signals):
    is_back = threading.Event()
    flags = ["--url", server.url, "--no-adapt", "--flush-seconds", 80]
    refusals = []
    with (
        hook(lambda event: 200 if is_back.is_set() else refusals.append(1) or 503) as (url, taken),
        feeding(photos, *flags, "--webhook", url) as feeder,
    ):
        eventually(lambda: len(lines(feeder.output)) == 2)
        for _ in range(signals):
            wanted = len(refusals) + 1
            eventually(lambda wanted=wanted: len(refusals) >= wanted)
            feeder.process.send_signal(signal.SIGTERM)
        if signals == 1:
            is_back.set()
        assert feeder.process.wait(60) == 143
        assert len(taken) == (2 if signals == 1 else 0)
        assert feeder.errors.endswith(": 2, the newest among them\n") == (signals == 2)


def test_saved_frames_are_their_owners_alone_and_a_feeder_can_outlast_them(
    server, photos, tmp_path
):
    flags = ["--url", server.url, "--no-adapt", "--save-frames", tmp_path / "footage/saved"]
    with feeding(photos, *flags, "--keep-running", umask=0) as feeder:
        eventually(lambda: len(lines(feeder.output)) == 2)
        with pytest.raises(subprocess.TimeoutExpired):
            feeder.process.wait(0.3)
        assert feeder.stop(signal.SIGTERM) in (0, 143)
    made = [tmp_path / "footage", *(tmp_path / "footage").rglob("*")]
    assert sorted(path.stat().st_mode & 0o777 for path in made) == [0o600] * 2 + [0o700] * 4
