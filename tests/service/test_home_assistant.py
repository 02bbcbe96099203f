"""Discovery, read as Home Assistant reads it."""

import json
import re
import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
from jinja2 import Template

from service.feed.events.mqtt.device import key
from tests.service.test_feed_brokers import limited
from tests.service.test_feed_changing import add
from tests.service.test_feed_events import labels, publish, publishers_with, subscribed
from tests.support.processes import eventually

CONFIG = f"homeassistant/device/{key('m2a/tank')}/config"
ODD = "{{ 1/0 }}'\"+#é"
WORKING = ("stable", False, "Working", "All is well.")


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    monkeypatch.setattr("service.feed.events.courier.IDLE_SECONDS", 0.01)
    monkeypatch.setattr("service.feed.events.mqtt.discovery.LEAST_SECONDS", 0)


def entities(heard):
    """Each one's state, by its name."""
    if not (heard(CONFIG) and heard("m2a/tank/summary")):
        return {}
    config = json.loads(heard(CONFIG)[-1])
    state = json.loads(heard(config["state_topic"])[-1])
    return {
        each.get("name", name): Template(each["value_template"]).render(value_json=state)
        for name, each in config["components"].items()
        if "unique_id" in each
    }


def test_a_camera_is_a_device_that_follows_its_places_and_leaves_with_it(tmp_path):
    with limited(tmp_path) as (port, heard, _):
        publishers = publishers_with("--mqtt", f"127.0.0.1:{port}")
        [tank] = add(publishers, "tank")
        tank.note("silent", True, "Wrong password", "Mend it.", {})
        eventually(lambda: entities(heard) == {"Status": "Wrong password", "problem": "ON"})
        tank.publish(bytes, {"counts": {"cod": 2, ODD: 1}})
        tank.note(*WORKING, {"gate": {"in": 4, "out": 0}, ODD: {"in": 1, "out": 2}})
        kept = {"Status": "Working", "problem": "OFF", "In view": "3"}
        kept |= {"gate in today": "4", "gate out today": "0"}
        eventually(
            lambda: entities(heard) == kept | {f"{ODD} in today": "1", f"{ODD} out today": "2"}
        )
        tank.note(*WORKING, {"gate": {"in": 4, "out": 0}})
        eventually(lambda: entities(heard) == kept and key(ODD) not in heard(CONFIG)[-1])
        withdrawn = json.loads(heard(CONFIG)[-2])["components"]
        assert withdrawn[f"{key(ODD)}_in"] == {"platform": "sensor"}
        with subscribed(port) as late:
            assert eventually(lambda: late(CONFIG)) == heard(CONFIG)[-1:]
        publishers.remove("tank", for_good=True)
        eventually(lambda: heard(CONFIG)[-1] == "")
        assert not publishers.close()


def test_a_feeder_tells_what_its_replies_show(tmp_path):
    with limited(tmp_path) as (port, heard, _):
        publishers = publishers_with("--mqtt", f"127.0.0.1:{port}", is_noted=False)
        [tank] = add(publishers, "tank")
        eventually(lambda: entities(heard) == {"Status": "Connecting", "problem": "OFF"})
        crossing = {"id": "1", "place": "gate", "direction": "out"}
        tank.publish(bytes, {"label": ODD, "events": [crossing] * 2})
        shown = {"Status": "Working", "problem": "OFF", "Sees": ODD}
        eventually(lambda: entities(heard) == shown | {"gate in": "0", "gate out": "2"})
        assert not publishers.close()
        eventually(lambda: not json.loads(heard("m2a/tank/summary")[-1])["running"])
        assert heard(CONFIG)[-1]


def test_names_that_look_alike_get_valid_ids_of_their_own():
    keys = [key(name) for name in ("a.b", "a_b", "A_b", "a b", "门", "閘", ODD)]
    assert len(set(keys)) == len(keys)
    assert all(re.fullmatch("[a-z0-9_]+", each) for each in keys)


@contextmanager
def hanging_up_on(word, port):
    """The port of a way to the broker that is cut by that word, and the cuts so far."""
    cuts = []

    def carry(source, target):
        with suppress(OSError):
            while (data := source.recv(65536)) and word not in data:
                target.sendall(data)
            cuts.extend([data] if data else [])
            target.shutdown(socket.SHUT_RDWR)

    class Gate(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as broker:
                threading.Thread(target=carry, args=[broker, self.request], daemon=True).start()
                carry(self.request, broker)

    with ThreadingTCPServer(("127.0.0.1", 0), Gate) as gate:
        gate.daemon_threads = True
        threading.Thread(target=gate.serve_forever, args=[0.01], daemon=True).start()
        yield gate.server_address[1], cuts
        gate.shutdown()


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_broker_that_forbids_discovery_hinders_no_event(tmp_path, hangs_up, capsys):
    (tmp_path / "rules").write_text("topic readwrite m2a/#\n")
    with (
        limited(tmp_path, f"acl_file {tmp_path}/rules") as (port, heard, _),
        hanging_up_on(b"homeassistant", port) as (gate, cuts),
    ):
        address = f"127.0.0.1:{gate if hangs_up else port}"
        publishers = publishers_with("--mqtt", address, is_noted=False)
        streams = add(publishers, *(f"cam-{number}" for number in range(9)))
        eventually(lambda: cuts or "--mqtt-discovery off" in capsys.readouterr().err)
        for stream in streams:
            publish(stream, *"ab")
        assert not publishers.close()
        for number in range(9):
            eventually(lambda number=number: labels(heard(f"m2a/cam-{number}"))[-2:] == ["a", "b"])
    assert len(cuts) == hangs_up


def test_discovery_can_be_turned_off(tmp_path):
    with limited(tmp_path) as (port, heard, _):
        flags = ["--mqtt", f"127.0.0.1:{port}", "--mqtt-discovery", "off"]
        publishers = publishers_with(*flags, is_noted=False)
        publish(*add(publishers, "tank"), "a")
        eventually(lambda: "online" in heard("m2a/tank/status"))
        assert not publishers.close()
        eventually(lambda: heard("m2a/tank/status")[-1] == "offline")
        assert not heard("m2a/tank/summary")
