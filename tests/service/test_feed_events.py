import base64
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from m2a.cli import checked_options
from m2a.errors import M2AError
from service.feed.__main__ import Options
from service.feed.cameras import Camera
from service.feed.events.changes import Changes
from service.feed.events.outbox import LARGEST_BYTES, Event, Outbox
from service.feed.events.publisher import Publishers
from tests.service.test_feed import feeding, lines
from tests.support.cameras import certificate, files, picture, web_server
from tests.support.processes import Process, component, eventually, free_port, python


def publishers_with(*flags, **more):
    options = checked_options(Options, _cli_parse_args=["--flush-seconds", "90", *map(str, flags)])
    return Publishers(options, options.save_frames, **more)


@contextmanager
def publishing(*flags):
    """A stream's publisher, whose `flush` says whether its newest event arrived."""
    publishers = publishers_with(*flags)
    [publisher] = publishers.add([Camera(stream="tank")])
    publisher.flush = lambda: not publishers.close()
    try:
        yield publisher
    finally:
        publishers.give_up()


def publish(publisher, *labels):
    for label in labels:
        publisher.publish(picture, {"label": label})


@pytest.fixture
def said(capsys):
    """All notices so far."""
    parts = []
    return lambda: parts.append(capsys.readouterr().err) or "".join(parts)


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos").mkdir()
    for number in range(4):
        (tmp_path / f"photos/{number}.png").write_bytes(picture(number, "PNG"))
    return tmp_path / "photos"


@pytest.fixture
def signed(tmp_path):
    return certificate(tmp_path, "farm")


@contextmanager
def mosquitto(folder, port, *options):
    config = [f"listener {port} 127.0.0.1", "user root", *(options or ["allow_anonymous true"])]
    (folder / "mosquitto.conf").write_text("\n".join(config) + "\n")
    with Process(component("mosquitto"), "-c", folder / "mosquitto.conf") as broker:
        eventually(lambda: " running" in broker.errors)
        yield broker


@contextmanager
def subscribed(port, name=""):
    """The messages so far, by topic. With a name, the broker keeps them while we are away."""
    client, heard = Client(CallbackAPIVersion.VERSION2, name, clean_session=not name), []
    ready = threading.Event()
    client.on_connect = lambda *_: client.subscribe("#", qos=1)
    client.on_subscribe = lambda *_: ready.set()
    client.on_message = lambda _client, _data, message: heard.append(message)
    client.reconnect_delay_set(0.1, 0.1)
    client.connect("127.0.0.1", port)
    client.loop_start()
    try:
        eventually(ready.is_set)
        yield lambda topic: [each.payload.decode() for each in heard if each.topic == topic]
    finally:
        client.disconnect()
        client.loop_stop()


def labels(bodies):
    return [json.loads(body)["label"] for body in bodies]


@contextmanager
def hook(answer=lambda event: 204, tls=None):
    """Its URL, and the requests that it took, each with its `event`."""
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = answer(self.event)
            if status < 300:
                taken.append(self)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        host = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"{host}/hunter2?key=hunter2", taken
        finally:
            server.shutdown()


def taken_labels(taken):
    return [request.event["label"] for request in taken]


# What a change is


def changes(answers, hold=1):
    found = Changes(hold, min_shift=0.05)
    return [number for number, answer in enumerate(answers) if found.takes(answer)]


def test_a_tag_that_comes_or_goes_is_a_change_and_their_order_is_none():
    seen = [["cod"], ["cod", "net"], ["net", "cod"], ["net"], []]
    assert changes([{"label": [*tags, "cod"][0], "tags": tags} for tags in seen]) == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("seen", "hold", "expected"),
    [
        ("aabba", 1, [0, 2, 4]),
        ("abababbaab", 3, [0]),
        ("aabbbab", 3, [0, 4]),
        ("abcbcbcbcbc", 3, [0, 5]),  # `a` is gone, though nothing has stayed for three frames
        ("abbcb", 3, [0, 4]),
        ("abcdefgh", 2, [0, 6]),
    ],
)
def test_a_label_changes_once_it_has_held(seen, hold, expected):
    assert changes([{"label": label} for label in seen], hold) == expected


def test_uncertain_is_one_state_whatever_its_label():
    seen = [("a", False), ("a", True), ("b", True), ("b", False)]
    assert changes([{"label": label, "uncertain": weak} for label, weak in seen]) == [0, 1, 3]


def test_a_detector_changes_with_its_counts_and_not_its_boxes():
    seen = [{}, {"car": 1, "bus": 1}, {"bus": 1, "car": 1}, {"car": 2}, {}, {}]
    answers = [{"counts": counts, "boxes": [number]} for number, counts in enumerate(seen)]
    assert changes(answers) == [0, 1, 3, 4]


def test_a_segmenter_changes_when_a_share_has_crept_far_enough():
    answers = [
        {"label": "fish" if share > 0.5 else "water", "shares": {"fish": share, "water": 1 - share}}
        for share in (0.49, 0.51, 0.53, 0.55, 0.57, 0.7)
    ]
    assert changes(answers) == [0, 3, 5]


@pytest.mark.parametrize("kind", ["server", "detector", "segmenter"])
def test_a_still_scene_is_one_line_one_event_and_one_frame(kind, request, photos, tmp_path):
    server = request.getfixturevalue(kind)
    for path in photos.iterdir():
        path.write_bytes(picture(0, "PNG"))
    with hook() as (url, taken):
        flags = ["--url", server.url, "--no-adapt", "--on-change", "--webhook", url]
        done = python("service.feed", photos, *flags, "--save-frames", tmp_path / "saved")
    assert (done.returncode, done.stderr) == (0, "")
    (line,) = lines(done.stdout)
    assert [request.event for request in taken] == [line]
    assert line["model"] == server.http.get("/model").json()["fingerprint"]
    assert list(tmp_path.glob("saved/default/*/*")) == [Path(line["saved"])]


# The broker


def test_events_arrive_through_a_broker_that_is_restarted_midway(server, stream, photos, tmp_path):
    port, topic = free_port(), f"farm/north/{stream.name}"
    lasting = ["allow_anonymous true", "persistence true", f"persistence_location {tmp_path}/"]
    flags = ["--url", server.url, "--stream", stream.name, "--fps", 10, "--no-adapt"]
    flags += ["--mqtt", f"127.0.0.1:{port}", "--mqtt-topic", "farm/north/", "--flush-seconds", 80]

    def more_lines(count):
        wanted = len(lines(feeder.output)) + count
        eventually(lambda: len(lines(feeder.output)) >= wanted)

    with (
        web_server(files(photos)) as camera,
        mosquitto(tmp_path, port, *lasting) as broker,
        subscribed(port, "light") as heard,
        feeding(f"http://{camera}/0.png", *flags) as feeder,
    ):
        eventually(lambda: len(heard(topic)) > 2 and "online" in heard(f"{topic}/status"))
        broker.stop(signal.SIGTERM)
        more_lines(5)
        with mosquitto(tmp_path, port, *lasting):
            eventually(lambda: "takes events again" in feeder.errors)
            more_lines(2)
            assert feeder.stop(signal.SIGTERM) == 143
            printed = lines(feeder.output)
            eventually(lambda: printed[-1] in map(json.loads, heard(topic)))
            assert list(map(json.loads, dict.fromkeys(heard(topic))))[: len(printed)] == printed
            eventually(lambda: heard(f"{topic}/status")[-1] == "offline")
        assert "didn't reach" not in feeder.errors


def test_a_killed_feeder_leaves_its_state_and_its_will(server, stream, photos, tmp_path):
    port, topic = free_port(), f"m2a/{stream.name}"
    flags = ["--url", server.url, "--stream", stream.name, "--no-adapt", "--on-change"]
    with (
        web_server(files(photos)) as camera,
        mosquitto(tmp_path, port),
        subscribed(port) as heard,
        feeding(f"http://{camera}/0.png", *flags, env={"M2A_MQTT": f"127.0.0.1:{port}"}) as feeder,
    ):
        eventually(lambda: "online" in heard(f"{topic}/status") and feeder.output)
        feeder.stop(signal.SIGKILL)
        eventually(lambda: heard(f"{topic}/status")[-1] == "offline")
        with subscribed(port) as late:
            eventually(lambda: late(topic) and late(f"{topic}/status"))
            assert late(topic) == feeder.output.splitlines()
            assert late(f"{topic}/status") == ["offline"]


def test_a_late_broker_gets_the_newest_change_and_a_forgetful_one_gets_it_again(tmp_path, said):
    port = free_port()
    with publishing("--mqtt", f"127.0.0.1:{port}", "--on-change", "--backlog", 1) as publisher:
        publish(publisher, *"abcdd")
        eventually(lambda: "can't be reached" in said())
        for _ in range(2):
            with mosquitto(tmp_path, port), subscribed(port) as heard:
                eventually(lambda: "online" in heard("m2a/tank/status") and heard("m2a/tank"))
                assert labels(heard("m2a/tank")) == ["d"]
    assert said().count("dropping older events") == 1
    assert "events dropped so far: 3" in said()


def test_a_stream_without_answers_is_offline_until_the_next(tmp_path):
    port = free_port()
    with (
        mosquitto(tmp_path, port),
        subscribed(port) as heard,
        publishing("--mqtt", f"127.0.0.1:{port}", "--on-change", "--offline-after", 0.5) as tank,
    ):
        for _ in range(2):
            eventually(lambda: publish(tank, "a") or heard("m2a/tank/status")[-1:] == ["online"])
            eventually(lambda: heard("m2a/tank/status")[-1] == "offline")
        assert labels(heard("m2a/tank")) == ["a"]


def test_a_label_stays_out_of_the_topic(tmp_path):
    port = free_port()
    with mosquitto(tmp_path, port), subscribed(port) as heard:
        with publishing("--mqtt", f"127.0.0.1:{port}", "--mqtt-topic", "Hof Süd/{x}") as publisher:
            publish(publisher, "cod/+/#")
            assert publisher.flush()
        assert labels(eventually(lambda: heard("Hof Süd/{x}/tank"))) == ["cod/+/#"]


def test_a_broker_behind_tls_and_logins_shows_no_password(tmp_path, signed, monkeypatch, said):
    port, (cert, key), users = free_port(), signed, tmp_path / "users"
    users.touch()
    subprocess.run([component("mosquitto_passwd"), "-b", users, "farm", "hunter2#/"], check=True)
    guarded = [f"certfile {cert}", f"keyfile {key}", f"cafile {cert}", "require_certificate true"]
    url = f"mqtts://127.0.0.1:{port}"
    tls = ["--mqtt-ca", cert, "--mqtt-cert", cert, "--mqtt-key", key]
    with mosquitto(tmp_path, port, *guarded, f"password_file {users}"):
        with publishing("--mqtt", url.replace("//", "//farm:hunter2@")):
            eventually(lambda: "has a certificate that isn't trusted" in said())
        with publishing("--mqtt", url.replace("//", "//farm:hunter2@"), *tls):
            eventually(lambda: "refuses the connection (Not authorized)" in said())
        with publishing("--mqtt", url.replace("//", "//farm:hunter2%23%2F@"), *tls) as publisher:
            publish(publisher, "a")
            assert publisher.flush()
        monkeypatch.setenv("M2A_MQTT_USERNAME", "farm")
        monkeypatch.setenv("M2A_MQTT_PASSWORD", "hunter2#/\n")
        with publishing("--mqtt", url, *tls) as publisher:
            publish(publisher, "a")
            assert publisher.flush()
    assert "hunter2" not in said()


def test_without_paho_only_mqtt_is_refused(server, photos, tmp_path):
    (tmp_path / "paho.py").write_text("raise ModuleNotFoundError")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    feed, env = ["service.feed", photos, "--url", server.url], os.environ | {"PYTHONPATH": path}
    done = python(*feed, "--mqtt", f"127.0.0.1:{free_port()}", env=env)
    assert done.stderr == "error: --mqtt needs the `mqtt` extra: pip install 'm2a[mqtt]'\n"
    assert len(lines(python(*feed, "--no-adapt", env=env).stdout)) == 4


# The hook


def test_the_hook_gets_its_own_token_and_never_the_servers_key(server, photos):
    keys = {"M2A_API_KEY": "server-secret", "M2A_CAMERA_KEY": "camera-secret"}
    with hook() as (url, taken):
        env = os.environ | keys | {"M2A_WEBHOOK": url}
        done = python("service.feed", photos, "--url", server.url, "--no-adapt", env=env)
    assert [request.event for request in taken] == lines(done.stdout)
    assert len(taken) == 4
    for request in taken:
        assert "Authorization" not in request.headers
        assert "secret" not in f"{request.headers}{request.event}"
        assert request.headers["Idempotency-Key"] == request.event["id"]


def test_the_hook_takes_a_token_or_a_login(monkeypatch):
    with hook() as (url, taken):
        for address, token in ((url, "t0ken"), (url.replace("//", "//farm:a%23b@"), "")):
            monkeypatch.setenv("M2A_WEBHOOK_TOKEN", token)
            with publishing("--webhook", address) as publisher:
                publish(publisher, "a")
                assert publisher.flush()
    logins = [request.headers["Authorization"] for request in taken]
    assert logins == ["Bearer t0ken", f"Basic {base64.b64encode(b'farm:a#b').decode()}"]


def test_a_hooks_certificate_must_be_trusted(signed, said):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*signed)
    with (
        hook(tls=tls) as (url, taken),
        publishing("--webhook", url) as wary,
        publishing("--webhook", url, "--webhook-ca", signed[0]) as trusting,
    ):
        publish(wary, "a")
        publish(trusting, "b")
        eventually(lambda: taken and "has a certificate that isn't trusted" in said())
    assert taken_labels(taken) == ["b"]


@pytest.mark.parametrize("status", [307, 401, 500, 503])
def test_a_failing_hook_is_named_once_and_then_gets_all_in_order(status, said):
    statuses = iter([status, status])
    with hook(lambda _: next(statuses, 200)) as (url, taken), publishing("--webhook", url) as tank:
        publish(tank, *"abc")
        assert tank.flush()
    assert taken_labels(taken) == list("abc")
    assert said().count(f"answers {status}") == 1
    assert "hunter2" not in said()


@pytest.mark.parametrize("status", [422, 500])
def test_an_event_that_the_hook_never_takes_yields_to_the_next(status, said):
    with (
        hook(lambda event: status if event["label"] == "b" else 200) as (url, taken),
        publishing("--webhook", url) as publisher,
    ):
        publish(publisher, *"abc")
        assert publisher.flush()
    assert taken_labels(taken) == list("ac")
    assert "didn't reach the hook" in said()
    assert said().endswith(": 1\n")


def test_a_hanging_broker_and_hook_hold_up_neither_the_frames_nor_the_exit(server, photos):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        flags = ["--url", server.url, "--no-adapt", "--backlog", 2, "--flush-seconds", 0.2]
        flags += ["--mqtt", f"farm:hunter2@{host}", "--webhook", f"http://{host}/hunter2"]
        done = python("service.feed", photos, *flags)
    assert (len(lines(done.stdout)), done.returncode) == (4, 1)
    for name in (f"the broker at mqtt://{host}", f"the hook at http://{host}"):
        assert f"didn't reach {name}: 4, the newest among them" in done.stderr
        assert done.stderr.count(f"dropping older events for {name}") == 1
    assert "hunter2" not in done.stderr


def test_a_flush_that_runs_out_of_time_skips_to_the_newest(monkeypatch):
    def answer_once_time_is_short(_):
        return eventually(lambda: time.monotonic() > publisher.couriers[0]._newest_only_at) and 200

    monkeypatch.setattr("service.feed.events.courier.NEWEST_ONLY_SHARE", 0.999)

    with (
        hook(answer_once_time_is_short) as (url, taken),
        publishing("--webhook", url) as publisher,
    ):
        publish(publisher, *"abcde")
        assert publisher.flush()
    assert taken_labels(taken) in (["a", "e"], ["e"])


def test_large_events_are_bounded_by_their_bytes():
    outbox = Outbox(1000)
    for name in "abc":
        outbox.put(Event(name, bytes(LARGEST_BYTES + 1)))
    assert (len(outbox), outbox.dropped, outbox.take().id) == (1, 2, "c")


# Saved frames


def test_a_frame_is_whole_before_its_event_arrives(server, photos, tmp_path):
    found = []
    with hook(lambda event: found.append(Path(event["saved"]).read_bytes()) or 200) as (url, _):
        flags = ["--url", server.url, "--no-adapt", "--batch-size", 3, "--webhook", url]
        done = python("service.feed", photos, *flags, "--save-frames", tmp_path / "saved")
    assert found == [path.read_bytes() for path in sorted(photos.iterdir())]
    assert {Path(line["saved"]).suffix for line in lines(done.stdout)} == {".png"}


def test_failing_writes_cost_no_event_and_leave_no_part_of_a_frame(server, photos, tmp_path):
    flags = ["--url", server.url, "--no-adapt", "--save-frames", tmp_path / "saved"]
    no_room = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", sys.executable]
    with hook() as (url, taken), open("/dev/full", "w") as full:
        done = subprocess.run(
            [*no_room, "-B", "-m", "service.feed", photos, *flags, "--webhook", url],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
            timeout=600,
        )
    assert [request.event["saved"] for request in taken] == [None] * 4
    assert [path for path in (tmp_path / "saved").rglob("*") if path.is_file()] == []
    assert done.stderr.count("can't save frames") == done.stderr.count("can't print") == 1
    assert done.returncode == 0


def test_frames_leave_the_last_of_a_disk_and_resume_with_room(tmp_path, monkeypatch, capsys):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1 << 20)
    with publishing("--save-frames", tmp_path) as publisher:
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: nearly_full)
            publish(publisher, *"ab")
        publish(publisher, "c")
    printed = capsys.readouterr()
    assert [bool(line["saved"]) for line in lines(printed.out)] == [False, False, True]
    assert printed.err.count("nearly full") == printed.err.count("saved again") == 1


# Mistakes


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--mqtt mqtt://farm:hunter2#1@127.0.0.1", "percent-encode"),
        ("--mqtt mqtt://farm:12/hunter2@127.0.0.1", "percent-encode"),
        ("--mqtt mqtt://farm:[hunter2@127.0.0.1", "percent-encode"),
        ("--mqtt http://farm:hunter2@127.0.0.1:1", "must be mqtt://"),
        ("--mqtt mqtt://:hunter2@127.0.0.1", "needs a user name"),
        ("--mqtt 127.0.0.1 --mqtt-topic farm/+", "without + or #"),
        ("--mqtt 127.0.0.1 --mqtt-topic farm/#", "without + or #"),
        ("--mqtt 127.0.0.1 --mqtt-topic $SYS", "can't start with $"),
        ("--mqtt 127.0.0.1 --mqtt-discovery ha/#", "--mqtt-discovery must be"),
        ("--mqtt 127.0.0.1 --mqtt-ca ca.pem", "mqtts://"),
        ("--mqtt mqtts://127.0.0.1 --mqtt-ca missing.pem", "PEM file"),
        ("--mqtt mqtts://127.0.0.1 --mqtt-key missing.pem", "its unencrypted key"),
        ("--webhook 127.0.0.1/hunter2", "must start with http"),
        ("--webhook http://farm:hunter2#1@127.0.0.1", "percent-encode"),
        ("--webhook http://farm:12/hunter2@127.0.0.1", "percent-encode"),
        ("--webhook http:///hunter2", "not a URL"),
        ("--hold 3", "add --on-change"),
        ("--save-frames /dev/null/frames", "can't save frames"),
    ],
)
def test_a_mistake_is_refused_at_the_start_without_its_secret(flags, advice):
    with pytest.raises(M2AError) as refusal:
        publishers_with(*flags.split())
    assert advice in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("flag", ["--help", "--web=http://127.0.0.1/hunter2", "--stream=a/+/#"])
def test_the_command_line_is_answered_without_a_secret(flag, photos):
    env = os.environ | {"M2A_MQTT": f"mqtt://farm:hunter2@127.0.0.1:{free_port()}"}
    done = python("service.feed", photos, flag, env=env)
    assert "usage:" in done.stdout + done.stderr or "can't name a stream" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
