"""One ordinary camera's latency and the server's memory, beside each abuser in turn."""

import time
from argparse import Namespace

from evaluation.speed.abusers import ABUSERS, STREAM, abusing
from evaluation.speed.load import Load, jpegs
from evaluation.speed.servers import Running, our_server
from evaluation.speed.subject import MB, Figures, Subject
from m2a.errors import DataError

CAMERA = "camera-0"
WARM_UP_FRAMES = 16


def measure(subject: Subject, options: Namespace, decoders: int) -> Figures:
    """Each abuser meets a fresh server, on which a VGA camera has just been timed alone."""
    if set(names := options.abusers or ABUSERS) - ABUSERS.keys():
        raise DataError(f"--abusers takes {', '.join(ABUSERS)}")
    camera = Load(1, jpegs((480, 640)), may_be_refused=True, memory_seconds=0.02)
    for name in names:
        abuser = ABUSERS[name]
        flags = abuser.flags.split() + (["--decoders", str(decoders)] if decoders else [])
        with our_server(subject, *flags) as server:
            camera.configure(server, budget=1)
            interval = _seconds_for_a_frame(server, camera.frames) * 100 / options.camera_percent
            alone = camera.apply(server, options.seconds, interval).milliseconds(95)
            with abusing(name, server.url):
                beside = camera.apply(server, options.seconds, interval)
                started = time.monotonic()
                server.call("POST", "/reset", f"{STREAM}-0")
                reset_seconds = time.monotonic() - started
            bounds = server.metric("m2a_memory_bound_bytes", "use")
        bounds["whole_models"] *= name == "cotta"
        figures = {
            "frames": len(beside.seconds),
            "alone ms": alone,
            "p95 ms": beside.milliseconds(95),
            "× p95": beside.milliseconds(95) / alone,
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
