"""One Ctrl-C ends a command, wherever it lands."""

import signal
import subprocess
import sys

import pytest

from tests.support.processes import Process, Server, eventually
from tests.support.scenes import write_class_folders

INSIDE_A_STREAM = """
import signal, sys, time
from contextlib import suppress
from evaluation.client import Client
from m2a.cli import errors_as_one_line

def interrupt_a_request_at(function):
    def trace(frame, event, argument):
        if frame.f_code.co_qualname == function:
            signal.raise_signal(signal.SIGINT)
    sys.settrace(trace)
    stream.call("GET", "/state")

with errors_as_one_line(), Client(sys.argv[1]).stream(dict()) as stream:
    {}
"""
MOMENTS = {
    "with the connection pool locked": "interrupt_a_request_at('ThreadLock.__exit__')",
    "with a connection half reset": "interrupt_a_request_at('ConnectionState.start_next_cycle')",
    "where it is swallowed": (
        "with suppress(KeyboardInterrupt): signal.raise_signal(signal.SIGINT)\n    time.sleep(600)"
    ),
}


@pytest.fixture(scope="module")
def own_server(tiny, tmp_path_factory):
    """Not the shared one, since these tests freeze it and leave streams on it."""
    with Server(tiny["vit"], tmp_path_factory.mktemp("state")).ready() as running:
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
