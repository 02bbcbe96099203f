"""Starting the servers that are measured, and reading their memory."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from evaluation.speed.subject import PeerSettings, Subject
from m2a.errors import ServerError


@dataclass(frozen=True)
class Running:
    name: str
    url: str
    process: psutil.Process

    @cached_property
    def processes(self) -> list[psutil.Process]:
        return [self.process, *self.process.children(recursive=True)]

    @cached_property
    def http(self) -> httpx.Client:
        return httpx.Client(
            base_url=self.url,
            timeout=None,
            trust_env=False,  # the server is on this machine, so no proxy applies
            event_hooks={"response": [httpx.Response.raise_for_status]},
        )

    def memory(self) -> int:
        return sum(int(each.memory_info().rss) for each in self.processes)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """An idle server still polls and saves, which would slow the one that is measured."""
        for each in self.processes:
            each.suspend()
        try:
            yield
        finally:
            for each in self.processes:
                each.resume()

    def metric(self, name: str, label: str) -> dict[str, float]:
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return {sample.labels[label]: sample.value for sample in samples if sample.name == name}

    def call(self, method: str, route: str, stream: str, **arguments: Any) -> Any:
        return self.http.request(method, route, params={"stream": stream}, **arguments).json()


@contextmanager
def our_server(subject: Subject, *flags: str) -> Iterator[Running]:
    with tempfile.TemporaryDirectory() as folder:
        if subject.random_weights:
            subject.checkpoint().save(Path(folder))
        model = ["--model", folder if subject.random_weights else subject.model]
        hardware = ["--device", subject.device, "--precision", subject.precision]
        hardware += ["--runtime", subject.runtime]
        command = ["service", *model, *hardware, "--state", folder, "--log-level", "error", *flags]
        with _launch([*command, "--port"], "/readyz") as running:
            yield running


def litserve(subject: Subject, settings: PeerSettings) -> AbstractContextManager[Running]:
    return _launch(["evaluation.speed.peer", json.dumps(subject), json.dumps(settings)], "/health")


@contextmanager
def _launch(command: list[str], probe: str) -> Iterator[Running]:
    """The port is the command's last argument."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("M2A_")}
    process = psutil.Popen(
        [sys.executable, "-m", *command, str(port)], env=environment, stdout=subprocess.DEVNULL
    )
    running = Running(command[0], f"http://127.0.0.1:{port}", process)
    try:
        while process.poll() is None:
            with suppress(httpx.HTTPError):
                running.http.get(probe)
                break
            time.sleep(0.2)
        else:
            raise ServerError(f"{command[0]} didn't start; its own message is above")
        yield running
    finally:
        running.http.close()
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                each.kill()
        process.wait()
