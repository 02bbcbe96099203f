"""One ordinary camera's latency and the server's memory, beside each abuser in turn."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing.synchronize import Event

import httpx
import numpy as np

from evaluation.speed import abusers
from evaluation.speed.load import jpegs
from evaluation.speed.servers import Running, our_server
from evaluation.speed.subject import Subject
from m2a.errors import DataError, ServerError

MB = 2**20
CAMERA = {"stream": "camera"}
WARM_UP_FRAMES = 16


def measure(
    subject: Subject, seconds: float, names: list[str] | None, decoders: int, load: float
) -> Iterator[tuple[str, dict[str, float]]]:
    """Each abuser meets a fresh server, on which the camera has just been timed alone."""
    if set(names or ()) - abusers.ABUSERS.keys():
        raise DataError(f"--abusers takes {', '.join(abusers.ABUSERS)}")
    for name in names or abusers.ABUSERS:
        abuser = abusers.ABUSERS[name]
        flags = (*abuser.flags, *(("--decoders", str(decoders)) if decoders else ()))
        with (
            our_server(subject, *flags) as server,
            httpx.Client(base_url=server.url, timeout=None, trust_env=False) as http,
        ):
            camera = Camera(http, load)
            alone, _ = camera.send_for(seconds)
            with _abusing(name, server.url), _watching_memory(server) as sizes:
                beside, refused = camera.send_for(seconds)
                started = time.monotonic()
                http.post("/reset", params={"stream": f"{abusers.STREAM}-0"}).raise_for_status()
                reset_seconds = time.monotonic() - started
            bounds = server.metric("m2a_memory_bound_bytes", "use")
            bounds["whole_models"] *= name == "cotta"
            p95_alone, p95 = (1000 * float(np.percentile(each, 95)) for each in (alone, beside))
            yield (
                abuser.description,
                {
                    "frames": len(beside),
                    "alone ms": p95_alone,
                    "p95 ms": p95,
                    "× p95": p95 / p95_alone,
                    "refused": refused,
                    "reset ms": 1000 * reset_seconds,
                    "peak MB": max(sizes) / MB,
                    "bound MB": sum(bounds.values()) / MB,
                },
            )


class Camera:
    """It sends single VGA frames at a steady rate, and learns from them with default settings.

    `load` is the share of the server's time that it takes alone, its learning included.
    """

    def __init__(self, http: httpx.Client, load: float) -> None:
        self.http = http
        self._frames = jpegs((480, 640))
        self.http.patch("/settings", params=CAMERA, json={"budget": 1}).raise_for_status()
        for _ in range(2):  # the first round is slow
            started = time.monotonic()
            for number in range(WARM_UP_FRAMES):
                self._send(number).raise_for_status()
            self.http.get("/state", params=CAMERA)  # which waits for the last step
            self._interval = (time.monotonic() - started) / WARM_UP_FRAMES / load

    def send_for(self, seconds: float) -> tuple[list[float], int]:
        """Each frame's latency from when it was due, and how many were refused."""
        latencies, refused, started = list[float](), 0, time.monotonic()
        for number in range(max(int(seconds / self._interval), 1)):
            due = started + number * self._interval
            time.sleep(max(due - time.monotonic(), 0))
            refused += self._send(number).is_error
            latencies.append(time.monotonic() - due)
        return latencies, refused

    def _send(self, number: int) -> httpx.Response:
        frame = self._frames[number % len(self._frames)]
        return self.http.post("/predict", params=CAMERA, files={"files": frame})


@contextmanager
def _abusing(name: str, url: str) -> Iterator[None]:
    """From a process of its own, so that it doesn't share the camera's GIL."""
    context = multiprocessing.get_context("spawn")
    ready = context.Event()
    process = context.Process(target=_abuse, args=(name, url, ready), daemon=True)
    process.start()
    try:
        while not ready.wait(1) and process.is_alive():
            pass
        yield
        if not process.is_alive():
            raise ServerError(f"the abuser {name} ended early; its own message is above")
    finally:
        process.kill()


def _abuse(name: str, url: str, ready: Event) -> None:
    """It ends only if a client fails."""
    abuser = abusers.ABUSERS[name]
    images, clients = abuser.images(), ThreadPoolExecutor(abuser.clients)
    running = [clients.submit(abuser.run_client, url, images, n) for n in range(abuser.clients)]
    ready.set()
    print(next(as_completed(running)).exception(), file=sys.stderr)
    os._exit(1)


@contextmanager
def _watching_memory(server: Running) -> Iterator[list[int]]:
    sizes, done = [server.memory()], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(server.process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield sizes
    finally:
        done.set()
