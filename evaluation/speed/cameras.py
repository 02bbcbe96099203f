"""Many cameras that send single frames: our server's speed beside LitServe's, and its memory."""

import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle, product
from statistics import mean

from evaluation.speed.load import PICTURES, Load, fitting_jpegs, full_hd_jpegs, jpegs
from evaluation.speed.servers import Running, litserve, our_server
from evaluation.speed.subject import MB, Figures, PeerSettings, Subject, Timing, against_first

ROUNDS = 3  # in which the servers take turns, since a machine's speed varies
FRAMES_FOR_A_STEP = 32  # at half load, this many frames leave spare time for one step on four
SENDERS = 16  # of the requests after which memory is read
OURS, PEER = "our server, learning off", "LitServe, frozen"


def small_frames(subject: Subject, options: Namespace) -> Figures:
    """Of the model's own size."""
    size = subject.checkpoint().preprocessing.size
    return _against_peers(subject, Load(options.cameras, jpegs(size, options.photos)), options)


def full_hd(subject: Subject, options: Namespace) -> Figures:
    load = Load(options.cameras, full_hd_jpegs(options.photos))
    yield from _against_peers(subject, load, options)
    yield "KB of a frame", mean(map(len, load.frames)) / 1024


def spare_time(subject: Subject, options: Namespace) -> Figures:
    """At full load, then at half, and then with learning."""
    with our_server(subject) as server:
        load = Load(options.cameras, fitting_jpegs(server, options.photos))
        _adapt(server, load)
        timings = _in_turns({OURS: server}, load, options.seconds)
        interval = 2 * options.cameras / timings[OURS].frames_per_second
        timings["half load, learning off"] = load.apply(server, options.seconds, interval)
        load.configure(server, budget="auto")
        before, started = _work_done(server), time.monotonic()
        longer = max(options.seconds, FRAMES_FOR_A_STEP * interval)
        timings["half load, budget auto"] = load.apply(server, longer, interval)
        elapsed = time.monotonic() - started
        done = {name: value - before[name] for name, value in _work_done(server).items()}
    yield from against_first(timings)
    yield "share of spare time spent learning", done["spare"] / (elapsed - done["answer"])
    yield "fewest steps of a stream", min(done[stream] for stream in load.streams)
    yield "most steps of a stream", max(done[stream] for stream in load.streams)


def memory_of_streams(subject: Subject, options: Namespace) -> Figures:
    """Each is guarded, adapted, and holds as many frames as it can: one short of `min_batch`."""
    with our_server(subject) as server:
        frames = fitting_jpegs(server)
        for batch in (frames[:4], frames[4:7]):
            server.http.post("/predict", files=[("files", frame) for frame in batch])
        snapshot, before = server.http.post("/snapshots").json()["id"], server.memory()
        for count in range(1, options.streams + 1):
            server.http.post(f"/restore?stream=camera-{count}&snapshot={snapshot}")
            if count in (options.streams // 10, options.streams):
                held = sum(server.metric("m2a_streams", "verdict").values()) - 1
                yield f"MB added by {count:,} streams", (server.memory() - before) / MB
                yield f"of those {count:,}, in memory", held


def memory_over_requests(subject: Subject, options: Namespace) -> Figures:
    with our_server(subject, "--budget", "0.1") as server, ThreadPoolExecutor(SENDERS) as threads:
        frames, quarter = fitting_jpegs(server), options.requests // 4

        def send(number: int) -> None:
            frame = frames[number // SENDERS % PICTURES]
            server.call("POST", "/predict", f"camera-{number % SENDERS}", content=frame)

        for quarters in range(1, 5):
            list(threads.map(send, range(quarter)))
            yield f"MB after {quarters * quarter:,} requests", server.memory() / MB


def _against_peers(subject: Subject, load: Load, options: Namespace) -> Figures:
    """LitServe with PyTorch and Pillow's usual decoding, and with our runtime and decoding."""
    peers = {PEER: False, "LitServe, our runtime": True}
    best = {name: _best_peer(subject, load, options, equal) for name, equal in peers.items()}
    ours = {OURS: subject} | {f"ours, {p}": subject._replace(precision=p) for p in options.also}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(litserve(subject, best[name])) for name in peers}
        for name, each in ours.items():
            servers[name] = stack.enter_context(our_server(each))
            _adapt(servers[name], load)
        yield from against_first(_in_turns(servers, load, options.seconds))
    for name, settings in best.items():
        yield f"{name}: workers", settings.workers
        yield f"{name}: batch", settings.batch


def _best_peer(subject: Subject, load: Load, options: Namespace, is_equal: bool) -> PeerSettings:
    def speed(settings: PeerSettings) -> float:
        with litserve(subject, settings) as peer:
            load.apply(peer, 0)  # to warm it up
            return load.apply(peer, options.seconds / ROUNDS).frames_per_second

    tried = product(options.peer_workers, options.peer_batches)
    choices = [PeerSettings(*each, is_equal) for each in tried]
    return choices[0] if len(choices) == 1 else max(choices, key=speed)


def _in_turns(servers: Mapping[str, Running], load: Load, seconds: float) -> dict[str, Timing]:
    for server in servers.values():
        load.apply(server, seconds / ROUNDS)  # to warm it up, and its streams
    timings = defaultdict[str, Timing](Timing)
    for name in ROUNDS * list(servers):
        with ExitStack() as others:
            for other in servers.keys() - {name}:
                others.enter_context(servers[other].suspended())
            turn, whole = load.apply(servers[name], seconds / ROUNDS), timings[name]
        whole.frames_per_second += turn.frames_per_second / ROUNDS
        whole.seconds += turn.seconds
        whole.peak_bytes = max(whole.peak_bytes, turn.peak_bytes)
    return timings


def _adapt(server: Running, load: Load) -> None:
    """Give each stream weights of its own, and then switch its learning off."""
    load.configure(server, min_batch=1)
    for stream, frame in zip(load.streams, cycle(load.frames)):
        server.call("POST", "/predict", stream, content=frame)
    load.configure(server, budget=0, min_batch=4)


def _work_done(server: Running) -> dict[str, float]:
    busy = server.metric("m2a_worker_busy_seconds_total", "work")
    return busy | server.metric("m2a_steps_total", "stream")
