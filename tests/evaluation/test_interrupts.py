"""One Ctrl-C ends a command, wherever it lands, and a replay goes on from there."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.processes import Process, Server, eventually, forked
from tests.support.scenes import write_class_folders

INSIDE_A_STREAM = """
import signal, sys, time
from contextlib import suppress
from evaluation.client import Server
from m2a.cli import errors_as_one_line

def interrupt_a_request_at(function):
    def trace(frame, event, argument):
        if frame.f_code.co_qualname == function:
            signal.raise_signal(signal.SIGINT)
    sys.settrace(trace)
    stream.call("GET", "/state")

with errors_as_one_line(), Server(sys.argv[1]).new_stream(dict()) as stream:
    {}
"""
MOMENTS = {
    "with the connection pool locked": "interrupt_a_request_at('ThreadLock.__exit__')",
    "with a connection half reset": "interrupt_a_request_at('ConnectionState.start_next_cycle')",
    "where it is swallowed": (
        "with suppress(KeyboardInterrupt): signal.raise_signal(signal.SIGINT)\n    time.sleep(600)"
    ),
}


@pytest.fixture
def own_server(tiny, tmp_path):
    """Not the shared one, since these tests freeze it and leave streams on it."""
    with Server(tiny["vit"], tmp_path / "state").ready() as running:
        yield running


@pytest.mark.parametrize("moment", MOMENTS)
def test_an_interrupt_at_a_bad_moment_still_ends_the_command(own_server, moment):
    command = [sys.executable, "-c", INSIDE_A_STREAM.format(MOMENTS[moment]), own_server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_replay_ends_though_its_server_has_hung(own_server, tmp_path):
    data = write_class_folders(tmp_path / "data", ["cod", "tench"], each=50)
    command = [sys.executable, "-m", "evaluation.replay", "folder", "--url", own_server.url]
    command += ["--data", data, "--protocol", "lifelong", "--batch-size", 1, "--out", tmp_path]
    with Process(*command) as replay:
        eventually(lambda: own_server.metric("m2a_answered_frames_total"))
        own_server.process.send_signal(signal.SIGSTOP)
        try:
            assert replay.stop(signal.SIGINT) == 130
        finally:
            own_server.process.send_signal(signal.SIGCONT)


def test_an_interrupted_replay_goes_on_to_the_same_result(own_server, tmp_path):
    data = write_class_folders(tmp_path / "data", ["cod", "tench"], each=15)
    command = ["evaluation.replay", "folder", "--url", own_server.url, "--data", data]
    command += ["--protocol", "lifelong", "--batch-size", 5, "--set", "learning_rate=0.02", "--out"]
    assert forked(*command, tmp_path / "whole").returncode == 0

    def halfway():
        path = tmp_path / "cut/unfinished.json"
        mark = json.loads(path.read_bytes()) if path.exists() else {}
        return mark.get("runs") and mark["current"]

    marking_often = (
        "import runpy, evaluation.replay.bookmark as b;"
        "b.LEAST_SECONDS_APART = b.WORK_PER_MARK = 0;"
        "runpy.run_module('evaluation.replay', run_name='__main__')"
    )
    with Process(sys.executable, "-c", marking_often, *command[1:], tmp_path / "cut") as replay:
        eventually(halfway)
        assert replay.stop(signal.SIGINT) == 130
    before = own_server.metric("m2a_answered_frames_total")
    assert "Resuming" in forked(*command, tmp_path / "cut").stdout
    assert own_server.metric("m2a_answered_frames_total") - before < 300
    whole, cut = (
        json.loads((tmp_path / o / "results.json").read_bytes()) for o in ("whole", "cut")
    )
    assert [run | {"seconds": 0} for run in cut["runs"]] == [
        run | {"seconds": 0} for run in whole["runs"]
    ]
