"""Many cameras that send single frames: our server beside LitServe, and `budget: auto`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import mean
from typing import Any

from evaluation.speed.load import Load, fitting_jpegs, full_hd_jpegs
from evaluation.speed.servers import Running, litserve, our_server
from evaluation.speed.subject import PeerSettings, Row, Subject

ROUNDS = 3  # in which the servers take turns, since a machine's speed varies
FRAMES_FOR_A_STEP = 32  # at half load, this many frames leave spare time for one step on four
OURS, PEER = "our server, learning off", "LitServe, frozen"

Result = tuple[list[Row], dict[str, Any]]


@dataclass(frozen=True)
class Contest:
    subject: Subject
    cameras: int
    seconds: float  # of each load
    peer_choices: Sequence[PeerSettings]

    def small_frames(self, photos: Path | None) -> Result:
        """Of the model's own size: at full load, then at half, and then with learning."""
        with our_server(self.subject) as server:
            load = self._load(fitting_jpegs(server, photos))
            _adapt(server, load)
            with server.suspended():
                best = self._best_peer(load)
            with self._peer(best, load) as peer:
                rows = self._in_turns({PEER: peer, OURS: server}, load)
            interval = 2 * self.cameras / rows[-1].frames_per_second
            rows.append(load.apply("half load, learning off", server, self.seconds, interval))
            load.configure(server, budget="auto")
            before, started = _work_done(server), time.monotonic()
            longer = max(self.seconds, FRAMES_FOR_A_STEP * interval)
            rows.append(load.apply("half load, budget auto", server, longer, interval))
            elapsed = time.monotonic() - started
            done = {name: value - before[name] for name, value in _work_done(server).items()}
        steps = [done[stream] for stream in load.streams]
        return rows, _described(best) | {
            "share of spare time spent learning": done["spare"] / (elapsed - done["answer"]),
            "fewest steps of a stream": min(steps),
            "most steps of a stream": max(steps),
        }

    def full_hd(self, photos: Path) -> Result:
        """LitServe is measured with Pillow's usual decoding, and with our reduced one."""
        load = self._load(full_hd_jpegs(photos))
        best = self._best_peer(load)
        with (
            our_server(self.subject) as server,
            self._peer(replace(best, reduces_jpegs=False), load) as usual,
            self._peer(best, load) as reducing,
        ):
            _adapt(server, load)
            servers = {PEER: usual, "LitServe, our decoding": reducing, OURS: server}
            rows = self._in_turns(servers, load)
        return rows, _described(best) | {"KB of a frame": mean(map(len, load.frames)) / 1024}

    def _load(self, frames: list[bytes]) -> Load:
        return Load([f"camera-{number}" for number in range(self.cameras)], frames)

    @contextmanager
    def _peer(self, settings: PeerSettings, load: Load) -> Iterator[Running]:
        with litserve(self.subject, settings) as peer:
            load.apply("warming up", peer, 0)
            yield peer

    def _best_peer(self, load: Load) -> PeerSettings:
        def speed(settings: PeerSettings) -> float:
            with self._peer(settings, load) as peer:
                return load.apply(PEER, peer, self.seconds / ROUNDS).frames_per_second

        choices = self.peer_choices
        return choices[0] if len(choices) == 1 else max(choices, key=speed)

    def _in_turns(self, servers: Mapping[str, Running], load: Load) -> list[Row]:
        rows = {name: Row(name, 0, [], 0) for name in servers}
        for name in ROUNDS * list(servers):
            with ExitStack() as others:
                for other in servers.keys() - {name}:
                    others.enter_context(servers[other].suspended())
                turn = load.apply(name, servers[name], self.seconds / ROUNDS)
            rows[name].frames_per_second += turn.frames_per_second / ROUNDS
            rows[name].seconds += turn.seconds
            rows[name].peak_bytes = max(rows[name].peak_bytes, turn.peak_bytes)
        return list(rows.values())


def _adapt(server: Running, load: Load) -> None:
    """Give each stream weights of its own, and then switch its learning off."""
    load.configure(server, min_batch=1)
    for stream, frame in zip(load.streams, cycle(load.frames)):
        server.call("POST", "/predict", stream, content=frame)
    load.configure(server, budget=0, min_batch=4)
    load.apply("warming up", server, 0)


def _described(settings: PeerSettings) -> dict[str, Any]:
    return {"LitServe's workers": settings.workers, "LitServe's batch": settings.batch}


def _work_done(server: Running) -> dict[str, float]:
    busy = server.metric("m2a_worker_busy_seconds_total", "work")
    return busy | server.metric("m2a_steps_total", "stream")
