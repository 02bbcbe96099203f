import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import torch

from m2a import Stream
from m2a.snapshot import read_snapshot
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes

PLAIN = ["--no-guard", "--learning-rate", 0.01]
SAVE_SECONDS = 0.3
GRACE_SECONDS = 2  # for the write itself, on a busy machine


def saves(state, name):
    return sorted(path for path in (state / "streams" / name).iterdir() if path.name[0] != ".")


def test_twenty_kills_under_load_leave_every_stream_whole(tiny, vit, tmp_path):
    chance, names, snapshots = random.Random(0), ["a", "b"], []
    seen = {name: [] for name in names}  # when each step was acknowledged

    def load(stream, step):
        with suppress(httpx.TransportError):
            while True:
                assert stream.predict(scenes(4, 4 * step))["step"] == step
                seen[stream.name].append((time.monotonic(), step))
                step += 1
                if step % 25 == 0:
                    snapshots.append(stream.ok("POST", "/snapshots"))
                time.sleep(0.03)

    killed_at = 0
    for _ in range(21):
        with (
            ThreadPoolExecutor() as cameras,
            Server(tiny["vit"], tmp_path, "--save-seconds", SAVE_SECONDS, *PLAIN).ready() as server,
        ):
            streams, loads = [server.stream(name, seed=0) for name in names], []
            for stream in streams:
                step = stream.state()["step"]
                due = killed_at - SAVE_SECONDS - GRACE_SECONDS
                assert step >= max((s for at, s in seen[stream.name] if at < due), default=0)
                seen[stream.name].clear()
                loads.append(cameras.submit(load, stream, step))
            time.sleep(chance.uniform(0.1, 1) + 3 * (chance.random() < 0.2))
            killed_at = time.monotonic()
            assert not server.logged("store failure")
        for running in loads:
            running.result()

    # Each saved state is exactly that of a stream which was never stopped.
    states = [read_snapshot(vit, saves(tmp_path, name)[-1].read_bytes()) for name in names]
    states += [
        read_snapshot(vit, (tmp_path / f"snapshots/{s['id']}.safetensors").read_bytes())
        for s in snapshots
    ]
    assert snapshots
    unbroken = Stream(vit, guard=False, learning_rate=0.01)
    for state in sorted(states, key=lambda state: state.step):
        while unbroken.state.step < state.step:
            unbroken.predict(scenes(4, 4 * unbroken.state.step))
        assert torch.allclose(
            state.tensors["weights"], unbroken.state.tensors["weights"], atol=1e-3
        )
    assert len(saves(tmp_path, "a")) <= 4


def test_sigterm_loses_nothing_and_each_model_finds_its_own_state(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--save-seconds", 3600).ready() as server:
        stream = server.stream("tank", guard=False, steps=16, views=8)
        stream.predict(scenes(3))
        stream.predict(scenes(32))  # still being learned from
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert server.http.get("/healthz").is_success
        assert server.process.wait(90) == 0

    with Server(tiny["retrained"], tmp_path).ready() as server:
        state = server.stream("tank").state()
        assert (state["step"], state["settings"]["steps"]) == (0, 16)
        server.stream("tank").predict(scenes(1))
        server.stop(signal.SIGTERM)

    with Server(tiny["vit"], tmp_path).ready() as server:
        state = server.stream("tank").state()
        assert (state["step"], state["frames"]) == (1, 35)


def test_damage_is_reported_and_no_good_state_is_overwritten(tiny, tmp_path):
    state = tmp_path / "state"
    with Server(tiny["vit"], state).ready() as server:
        for name in ("cut", "newer", "unreachable"):
            for step in range(2):
                server.stream(name).predict(scenes(4, 4 * step))
                server.stream(name, seed=step)  # saved before it is acknowledged
    for name in ("cut", "newer"):
        newest = saves(state, name)[-1]
        whole = newest.read_bytes()
        newest.write_bytes(
            whole[:-9] if name == "cut" else whole.replace(b'"version":"2"', b'"version":"9"')
        )
    from_the_future = {path: path.read_bytes() for path in saves(state, "newer")}
    folder = state / "streams/unreachable"
    folder.rename(tmp_path / "away")
    folder.write_text("a file in the folder's place")

    with Server(tiny["vit"], state, "--save-seconds", 0.1).ready() as server:
        assert server.stream("cut").state()["step"] in (1, 2)
        assert server.metric("m2a_store_failures_total", operation="damaged") == 1
        for name in ("newer", "unreachable"):
            assert [server.stream(name).predict(scenes(4, n))["step"] for n in range(4)] == [
                0,
                1,
                2,
                3,
            ]
        folder.unlink()
        (tmp_path / "away").rename(folder)
        eventually(lambda: server.stream("unreachable").state()["settings"]["seed"] == 1)
        assert server.stream("unreachable").state()["step"] == 2
        server.stop(signal.SIGTERM)
    assert {path: path.read_bytes() for path in saves(state, "newer")} == from_the_future


def test_a_full_disk_is_reported_and_serving_goes_on(tiny, tmp_path):
    resource = pytest.importorskip("resource")
    if not Path("/proc").exists():
        pytest.skip("limiting another process's files needs Linux")
    with Server(
        tiny["vit"], tmp_path, "--save-seconds", 0.1, "--log-level", "error"
    ).ready() as server:
        stream = server.stream("tank", seed=1)
        good = saves(tmp_path, "tank")
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
        stream.predict(scenes(4))
        eventually(lambda: server.metric("m2a_store_failures_total", operation="save"))
        assert stream.call("POST", "/snapshots").status_code == 503
        assert stream.predict(scenes(4, 4))["step"] == 1
        assert saves(tmp_path, "tank") == good
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        eventually(lambda: saves(tmp_path, "tank") != good)


def test_abandoned_streams_expire_and_their_snapshots_stay(tiny, tmp_path):
    with Server(
        tiny["vit"], tmp_path, "--save-seconds", 0.1, "--expire-days", 3 / 86_400
    ).ready() as server:
        abandoned, busy = server.stream("abandoned", seed=1), server.stream("busy", seed=1)
        snapshot = abandoned.ok("POST", "/snapshots")
        eventually(lambda: busy.predict(scenes(1), adapt=False) and server.names() == ["busy"])
        assert (
            abandoned.ok("POST", "/restore", {"snapshot": snapshot["id"]})["settings"]["seed"] == 1
        )
