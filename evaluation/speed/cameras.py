"""Many cameras that send single frames: our server beside LitServe, and `budget: auto`."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from typing import Any

import httpx

from evaluation.speed.servers import Running, litserve, our_server
from evaluation.speed.subject import Row, Subject, picture

PICTURES = 64
FRAMES_FOR_A_STEP = 32  # at half load, this many frames leave spare time for one step on four


def jpegs(size: tuple[int, int]) -> list[bytes]:
    files = [BytesIO() for _ in range(PICTURES)]
    for number, file in enumerate(files):
        picture(number, size).save(file, "JPEG", quality=90)
    return [file.getvalue() for file in files]


def connect(server: Running) -> httpx.Client:
    return httpx.Client(
        base_url=server.url,
        timeout=None,
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        event_hooks={"response": [httpx.Response.raise_for_status]},
    )


def measure(subject: Subject, cameras: int, seconds: float) -> tuple[list[Row], dict[str, Any]]:
    with our_server(subject) as server, connect(server) as http:
        frames, streams = (
            jpegs(http.get("/model").json()["input_size"]),
            [f"camera-{n}" for n in range(cameras)],
        )

        def set_budget(budget: float | str) -> None:
            for stream in streams:
                http.patch(
                    "/settings", params={"stream": stream}, json={"budget": budget, "min_batch": 4}
                )

        for place, stream in enumerate(streams):  # so that each has weights of its own
            http.patch("/settings", params={"stream": stream}, json={"min_batch": 1})
            http.post("/predict", params={"stream": stream}, content=frames[place % PICTURES])
        set_budget(0)
        rows = [_load("our server, learning off", server, streams, frames, seconds)]
        interval = 2 * cameras / rows[0].frames_per_second
        rows.append(_load("half load, learning off", server, streams, frames, seconds, interval))
        set_budget("auto")
        before, started = _work_done(server), time.monotonic()
        longer = max(seconds, FRAMES_FOR_A_STEP * interval)
        rows.append(_load("half load, budget auto", server, streams, frames, longer, interval))
        elapsed, done = (
            time.monotonic() - started,
            {k: v - before[k] for k, v in _work_done(server).items()},
        )
        steps = [done[stream] for stream in streams]
        auto = {
            "share of spare time spent learning": done["spare"] / (elapsed - done["answer"]),
            "fewest steps of a stream": min(steps),
            "most steps of a stream": max(steps),
        }
    with litserve(subject) as peer:
        _load("warming up", peer, streams, frames, 0)
        return [_load("LitServe, frozen", peer, streams, frames, seconds), *rows], auto


def _work_done(server: Running) -> dict[str, float]:
    return server.metric("m2a_worker_busy_seconds_total", "work") | server.metric(
        "m2a_steps_total", "stream"
    )


def _load(
    name: str,
    server: Running,
    streams: list[str],
    frames: list[bytes],
    seconds: float,
    interval: float = 0,
) -> Row:
    """Each camera sends at its own phase of `interval`; with none, as soon as it is answered."""

    def camera(place: int) -> list[float]:
        latencies: list[float] = []
        due = started + interval * random.Random(place).random()
        while not latencies or due < started + seconds:
            time.sleep(max(due - time.monotonic(), 0))
            frame = frames[(place + len(latencies)) % PICTURES]
            http.post("/predict", params={"stream": streams[place]}, files={"files": frame})
            latencies.append(time.monotonic() - due)
            due = due + interval if interval else time.monotonic()
        return latencies

    with connect(server) as http, ThreadPoolExecutor(len(streams)) as threads:
        started, peak = time.monotonic(), 0
        running = [threads.submit(camera, place) for place in range(len(streams))]
        while not all(future.done() for future in running):
            peak = max(peak, server.memory())
            time.sleep(0.1)
        elapsed = time.monotonic() - started
    latencies = [latency for future in running for latency in future.result()]
    return Row(name, len(latencies) / elapsed, latencies, peak)
