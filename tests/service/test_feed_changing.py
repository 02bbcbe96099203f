"""Events of cameras that come and go while the others run."""

import os
import threading

import pytest

from service.feed.cameras import Camera
from tests.service.test_feed_events import (
    hook,
    labels,
    mosquitto,
    publish,
    publishers_with,
    subscribed,
    taken_labels,
)
from tests.support.processes import eventually, free_port


def add(publishers, *streams):
    return publishers.add([Camera(stream=stream) for stream in streams])


@pytest.fixture
def broker(tmp_path):
    port = free_port()
    with mosquitto(tmp_path, port) as process, subscribed(port) as heard:
        yield f"127.0.0.1:{port}", heard, process


def test_a_stream_that_comes_straight_back_keeps_its_events_in_order(broker, capsys):
    address, heard, _ = broker
    is_back, sent = threading.Event(), [str(number) for number in range(30)]
    with hook(lambda _: is_back.wait() and 200) as (url, taken):
        publishers = publishers_with("--mqtt", address, "--webhook", url)
        for label in sent:
            publish(*add(publishers, "tank"), label)
            publishers.remove("tank", for_good=False)
        is_back.set()
        assert not publishers.close()
    assert taken_labels(taken) == sent
    eventually(lambda: list(dict.fromkeys(labels(heard("m2a/tank")))) == sent)
    assert capsys.readouterr().err == ""


def test_streams_come_and_go_past_eight_and_leave_nothing_behind(broker):
    address, heard, process = broker
    publishers = publishers_with("--mqtt", address)
    publish(*add(publishers, "steady"), "a")
    eventually(lambda: heard("m2a/steady/status")[-1:] == ["online"])
    statuses = heard("m2a/steady/status")

    def in_use():
        return threading.active_count(), len(os.listdir("/proc/self/fd"))

    threads, files = in_use()
    streams = [f"cam-{number}" for number in range(12)]
    for stream in streams:
        publish(*add(publishers, stream), "a")
    eventually(lambda: all("online" in heard(f"m2a/{stream}/status") for stream in streams))
    assert process.errors.count(" as m2a") == 9
    for stream in streams:
        publishers.remove(stream, for_good=True)
    eventually(lambda: in_use()[0] <= threads and in_use()[1] <= files)
    assert all(labels(heard(f"m2a/{stream}")) == ["a"] for stream in streams)
    assert heard("m2a/steady/status") == statuses
    assert not publishers.close()


def test_a_removed_stream_gives_up_by_itself(capsys):
    with hook(lambda _: 503) as (url, _):
        publishers = publishers_with("--webhook", url, "--flush-seconds", 0.05)
        [tank] = add(publishers, "tank")
        publish(tank, *"ab")
        publishers.remove("tank", for_good=True)
        eventually(lambda: tank.couriers[0].has_ended)
    assert capsys.readouterr().err.endswith(": 2, the newest among them\n")
    assert publishers.close()
