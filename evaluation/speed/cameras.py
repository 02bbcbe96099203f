"""Many cameras that send single frames: our server beside LitServe, and `budget: auto`."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean
from typing import Any

from evaluation.speed.load import PICTURES, apply_load, connect, full_hd_jpegs, jpegs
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

    @property
    def streams(self) -> list[str]:
        return [f"camera-{number}" for number in range(self.cameras)]

    def small_frames(self, photos: Path | None) -> Result:
        """Of the model's own size: at full load, then at half, and then with learning."""
        with our_server(self.subject) as server:
            with connect(server) as http:
                frames = jpegs(http.get("/model").json()["input_size"], photos)
            self._adapt(server, frames)
            with server.suspended():
                best = self._best_peer(frames)
            with self._peer(best, frames) as peer:
                rows = self._in_turns({PEER: peer, OURS: server}, frames)
            interval = 2 * self.cameras / rows[-1].frames_per_second
            load = server, self.streams, frames
            rows.append(apply_load("half load, learning off", *load, self.seconds, interval))
            self._set(server, budget="auto")
            before, started = _work_done(server), time.monotonic()
            longer = max(self.seconds, FRAMES_FOR_A_STEP * interval)
            rows.append(apply_load("half load, budget auto", *load, longer, interval))
            elapsed = time.monotonic() - started
            done = {name: value - before[name] for name, value in _work_done(server).items()}
        steps = [done[stream] for stream in self.streams]
        return rows, _described(best) | {
            "share of spare time spent learning": done["spare"] / (elapsed - done["answer"]),
            "fewest steps of a stream": min(steps),
            "most steps of a stream": max(steps),
        }

    def full_hd(self, photos: Path) -> Result:
        """LitServe is measured with Pillow's usual decoding, and with our reduced one."""
        frames = full_hd_jpegs(photos)
        best = self._best_peer(frames)
        with (
            our_server(self.subject) as server,
            self._peer(replace(best, reduces_jpegs=False), frames) as usual,
            self._peer(best, frames) as reducing,
        ):
            self._adapt(server, frames)
            servers = {PEER: usual, "LitServe, our decoding": reducing, OURS: server}
            rows = self._in_turns(servers, frames)
        return rows, _described(best) | {"KB of a frame": mean(map(len, frames)) / 1024}

    def _adapt(self, server: Running, frames: list[bytes]) -> None:
        """Give each stream weights of its own, and then switch its learning off."""
        self._set(server, min_batch=1)
        with connect(server) as http:
            for place, stream in enumerate(self.streams):
                http.post("/predict", params={"stream": stream}, content=frames[place % PICTURES])
        self._set(server, budget=0, min_batch=4)
        apply_load("warming up", server, self.streams, frames, 0)

    def _set(self, server: Running, **settings: Any) -> None:
        with connect(server) as http:
            for stream in self.streams:
                http.patch("/settings", params={"stream": stream}, json=settings)

    @contextmanager
    def _peer(self, settings: PeerSettings, frames: list[bytes]) -> Iterator[Running]:
        with litserve(self.subject, settings) as peer:
            apply_load("warming up", peer, self.streams, frames, 0)
            yield peer

    def _best_peer(self, frames: list[bytes]) -> PeerSettings:
        def speed(settings: PeerSettings) -> float:
            with self._peer(settings, frames) as peer:
                row = apply_load(PEER, peer, self.streams, frames, self.seconds / ROUNDS)
            return row.frames_per_second

        choices = self.peer_choices
        return choices[0] if len(choices) == 1 else max(choices, key=speed)

    def _in_turns(self, servers: Mapping[str, Running], frames: list[bytes]) -> list[Row]:
        turns: dict[str, list[Row]] = {name: [] for name in servers}
        for name in ROUNDS * list(servers):
            with ExitStack() as others:
                for other in servers.keys() - {name}:
                    others.enter_context(servers[other].suspended())
                load = servers[name], self.streams, frames, self.seconds / ROUNDS
                turns[name].append(apply_load(name, *load))
        return [
            Row(
                name,
                mean(row.frames_per_second for row in rows),
                [latency for row in rows for latency in row.seconds],
                max(row.peak_bytes for row in rows),
            )
            for name, rows in turns.items()
        ]


def _described(settings: PeerSettings) -> dict[str, Any]:
    return {"LitServe's workers": settings.workers, "LitServe's batch": settings.batch}


def _work_done(server: Running) -> dict[str, float]:
    busy = server.metric("m2a_worker_busy_seconds_total", "work")
    return busy | server.metric("m2a_steps_total", "stream")
