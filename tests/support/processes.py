import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forking import Forked

ROOT = Path(__file__).parents[2]
_given_ports = set()


def component(name):
    return shutil.which(name) or pytest.skip(f"{name} isn't on PATH")


def free_port():
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port


def eventually(condition, seconds=90):
    """The condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (httpx.TransportError, ConnectionError):
            pass
        time.sleep(0.05)
    raise AssertionError(f"still false after {seconds} s")


def python(*arguments, **options):
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


class Process:
    start = subprocess.Popen

    def __init__(self, *command, env=None, **options):
        self._folder = tempfile.TemporaryDirectory()
        self._out, self._err = (Path(self._folder.name) / name for name in ("out", "err"))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = self.start(
                list(map(str, command)),
                stdout=out,
                stderr=err,
                env=os.environ | (env or {}),
                **options,
            )

    @property
    def output(self):
        return self._out.read_text()

    @property
    def errors(self):
        return self._err.read_text()

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(90)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.stop()
        if failure:
            print(self.output[-2000:], self.errors[-4000:])
        self._folder.cleanup()


class ForkedProcess(Process):
    start = Forked


def forked(*arguments, **options):
    """As `python`, without the seconds that importing torch takes."""
    with ForkedProcess(sys.executable, "-m", *arguments, **options) as run:
        return subprocess.CompletedProcess(arguments, run.process.wait(600), run.output, run.errors)


class Site:
    """A server, or a proxy before several."""

    def __init__(self, port, key=None):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120)

    def stream(self, name=None, **settings):
        stream = Remote(self.http, name or f"s{secrets.token_hex(4)}")
        if settings:
            stream.ok("PATCH", "/settings", json=settings)
        return stream

    def names(self):
        page = self.http.get("/streams", params={"limit": 1000}).json()
        return [summary["stream"] for summary in page["streams"]]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (s for family in families for s in family.samples if s.name == name)
        return sum(s.value for s in samples if labels.items() <= s.labels.items())


class Server(ForkedProcess, Site):
    def __init__(self, model, state, *flags, port=None, env=None, threads=1):
        Site.__init__(self, port or free_port(), (env or {}).get("M2A_API_KEY"))
        precision = ["--precision", "fp32", "--device", "cpu"]
        options = ["--model", model, "--state", state, "--port", self.port, *precision, *flags]
        Process.__init__(self, sys.executable, "-m", "service", *options, env=env, threads=threads)

    def ready(self):
        eventually(
            lambda: self.process.poll() is not None or self.http.get("/readyz").is_success, 300
        )
        assert self.process.poll() is None, self.errors
        return self

    def logged(self, message):
        lines = (json.loads(line) for line in self.errors.splitlines(True) if line.endswith("}\n"))
        return [line for line in lines if line["message"] == message]


class Remote:
    def __init__(self, http, name):
        self.http, self.name = http, name

    def call(self, method, route, query=None, **arguments):
        params = {"stream": self.name, **(query or {})}
        return self.http.request(method, route, params=params, **arguments)

    def ok(self, *request, **arguments):
        response = self.call(*request, **arguments)
        assert response.is_success, response.text
        return response.json()

    def post(self, images, **query):
        files = [("files", (f"{number}.png", image)) for number, image in enumerate(images)]
        return self.call("POST", "/predict", query, files=files)

    def predict(self, images, **query):
        response = self.post(images, **query)
        assert response.is_success, response.text
        return response.json()

    def state(self):
        state = self.ok("GET", "/state")
        del state["last_frame"]  # the server's note, not part of the stream
        return state
