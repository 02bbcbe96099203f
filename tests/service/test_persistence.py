import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import torch

from m2a import Stream
from m2a.state.snapshot import read_snapshot
from tests.support.damage import rewritten
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes

PLAIN = ["--no-guard", "--learning-rate", 0.01]
SAVE_SECONDS = 0.3
GRACE_SECONDS = 2  # for the write itself, on a busy machine


def saves(state, name):
    return sorted(path for path in (state / "streams" / name).iterdir() if path.name[0] != ".")


def test_ten_kills_under_load_leave_every_stream_whole(tiny, vit, tmp_path):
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
    for _ in range(11):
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
        newer = rewritten(whole, lambda tensors, state, metadata: metadata.update(version="9"))
        newest.write_bytes(whole[:-9] if name == "cut" else newer)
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


@contextmanager
def without_the_store(state):
    away = state.rename(state.with_name("away"))
    state.write_text("a file in the folder's place")
    yield
    state.unlink()
    away.rename(state)


def test_replies_and_the_exit_status_say_what_the_store_did_not_take(tiny, tmp_path):
    state = tmp_path / "state"
    with Server(tiny["vit"], state, "--save-seconds", 0.1).ready() as server:
        tank = server.stream("tank", seed=1)
        with without_the_store(state):
            for method, route in (("PATCH", "/settings"), ("POST", "/reset")):
                response = tank.call(method, route, json={"seed": 2})
                assert response.status_code == 202
                assert "not saved" in response.json()["warnings"][0]
            for method, route in (("DELETE", "/streams"), ("POST", "/snapshots")):
                response = tank.call(method, route)
                assert (response.status_code, "Retry-After" in response.headers) == (503, True)
        eventually(lambda: len(saves(state, "tank")) > 1)

        with without_the_store(state):
            tank.ok("PATCH", "/settings", json={"seed": 3})
            assert server.stop(signal.SIGTERM) == 1
        assert server.logged("streams could not be saved")[0]["streams"] == ["tank"]
    with Server(tiny["vit"], state).ready() as server:
        assert server.stream("tank").state()["settings"]["seed"] == 2


def test_a_test_photo_is_no_sign_of_life_even_after_a_restart(tiny, tmp_path):
    def last_frame(server):
        return server.metric("m2a_last_frame_timestamp_seconds", stream="dead")

    with Server(tiny["vit"], tmp_path).ready() as server:
        server.stream("dead").predict(scenes(4))
        died_at = eventually(lambda: last_frame(server))
        server.stream("dead").predict(scenes(1), adapt=False)
        assert last_frame(server) == died_at
        server.stop(signal.SIGTERM)
    with Server(tiny["vit"], tmp_path).ready() as server:
        assert eventually(lambda: last_frame(server)) == died_at
        server.stream("dead").predict(scenes(1), adapt=False)
        assert last_frame(server) == died_at
        server.stream("dead").predict(scenes(1))
        assert last_frame(server) > died_at


def test_what_the_server_gives_it_takes_back_whatever_its_size(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--max-request-mb", 0.1).ready() as server:
        stream = server.stream(method="cotta")
        stream.predict(scenes(4))
        file = server.http.get(f"/snapshots/{stream.ok('POST', '/snapshots')['id']}").content
        assert stream.post([file]).status_code == 413
        for body in (file, iter([file])):  # with a length, and in chunks
            stream.ok("POST", "/reset")
            assert stream.ok("POST", "/restore", content=body)["step"] == 1


def test_a_snapshot_with_text_that_cannot_be_shown_changes_nothing(stream):
    def with_a_lone_surrogate(tensors, state, metadata):
        event = {"kind": "fell_back", "frame": 1, "reason": "\ud800"}
        state["guard"]["journal"]["events"] = [event]

    stream.predict(scenes(4))
    file = stream.http.get(f"/snapshots/{stream.ok('POST', '/snapshots')['id']}").content
    stream.predict(scenes(4, 4))
    before = stream.state()
    response = stream.call("POST", "/restore", content=rewritten(file, with_a_lone_surrogate))
    assert (response.status_code, "surrogate" in response.text) == (400, True), response.text
    assert stream.state() == before
