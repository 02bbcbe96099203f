"""One ordinary camera's latency and the server's memory, beside each abuser in turn."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing.synchronize import Event

from evaluation.speed import abusers
from evaluation.speed.load import Load, jpegs
from evaluation.speed.servers import Running, our_server
from evaluation.speed.subject import MB, Subject
from m2a.errors import DataError, ServerError

CAMERA = "camera"
WARM_UP_FRAMES = 16


def measure(
    subject: Subject, seconds: float, names: list[str] | None, decoders: int, share: float
) -> Iterator[tuple[str, dict[str, float]]]:
    """Each abuser meets a fresh server, on which a VGA camera has just been timed alone."""
    if set(names or ()) - abusers.ABUSERS.keys():
        raise DataError(f"--abusers takes {', '.join(abusers.ABUSERS)}")
    camera = Load([CAMERA], jpegs((480, 640)), may_be_refused=True, memory_seconds=0.02)
    for name in names or abusers.ABUSERS:
        abuser = abusers.ABUSERS[name]
        flags = (*abuser.flags, *(("--decoders", str(decoders)) if decoders else ()))
        with our_server(subject, *flags) as server:
            camera.configure(server, budget=1)
            interval = _seconds_for_a_frame(server, camera.frames) / share
            alone = camera.apply(CAMERA, server, seconds, interval).stats()["p95 ms"]
            with _abusing(name, server.url):
                beside = camera.apply(CAMERA, server, seconds, interval)
                started = time.monotonic()
                server.call("POST", "/reset", f"{abusers.STREAM}-0")
                reset_seconds = time.monotonic() - started
            bounds = server.metric("m2a_memory_bound_bytes", "use")
        bounds["whole_models"] *= name == "cotta"
        figures = {
            "frames": len(beside.seconds),
            "alone ms": alone,
            "p95 ms": beside.stats()["p95 ms"],
            "× p95": beside.stats()["p95 ms"] / alone,
            "refused": beside.refused,
            "reset ms": 1000 * reset_seconds,
            "peak MB": beside.peak_bytes / MB,
            "bound MB": sum(bounds.values()) / MB,
        }
        yield abuser.description, figures


def _seconds_for_a_frame(server: Running, frames: list[bytes]) -> float:
    """Its learning included."""
    for _ in range(2):  # the first round is slow
        started = time.monotonic()
        for frame in frames[:WARM_UP_FRAMES]:
            server.call("POST", "/predict", CAMERA, content=frame)
        server.call("GET", "/state", CAMERA)  # which waits for the last step
    return (time.monotonic() - started) / WARM_UP_FRAMES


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
