"""One client's use of each shared resource, and another camera beside it.

These check order and refusals. `m2a speed --parts neighbours` has the times.
"""

import asyncio
import base64
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import psutil
import pytest

from evaluation.speed.abusers import blank_png
from service.runtime.decoders import SMALL_JOB_BYTES, Decoders
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes

MB = 1 << 20
ENDLESS = {"guard": False, "views": 8, "steps": 16, "patches": 256}  # minutes, for 256 frames


@contextmanager
def peak_memory(server):
    process, done = psutil.Process(server.process.pid), threading.Event()
    growth, before = [0], process.memory_info().rss

    def watch():
        while not done.wait(0.005):
            growth[0] = max(growth[0], process.memory_info().rss - before)

    with ThreadPoolExecutor(1) as watcher:
        watcher.submit(watch)
        try:
            yield growth
        finally:
            done.set()


@contextmanager
def stalled_upload(server, route="/predict", length=128 * MB):
    with socket.create_connection(("127.0.0.1", server.port), timeout=90) as client:
        head = f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
        client.sendall(head.encode() + bytes(100))
        yield client


def test_a_picture_that_is_all_rows_is_refused_from_its_header(server, data):
    tall = (data / "awkward/1x64000000.png").read_bytes()
    for image in (tall, blank_png(70_000, 1)):
        response = server.stream().post([image])
        assert (response.status_code, "side of over" in response.json()["error"]) == (413, True)


def test_huge_pictures_take_turns_in_memory_however_many_decoders(tiny, tmp_path, data):
    huge = (data / "awkward/8000x8000-rgba.png").read_bytes()
    with Server(tiny["vit"], tmp_path, "--decoders", 16).ready() as server:
        with peak_memory(server) as growth, ThreadPoolExecutor(8) as clients:
            sent = [clients.submit(server.stream().predict, [huge]) for _ in range(8)]
            eventually(lambda: server.metric("m2a_queue_frames") > 4)
            server.stream().predict(scenes(1))
            assert not all(each.done() for each in sent)
        assert [len(each.result()["predictions"]) for each in sent] == [1] * 8
        assert 256 * MB < growth[0] < 1024 * MB


@pytest.mark.parametrize("cost", [0, SMALL_JOB_BYTES + 1], ids=["small", "large"])
def test_a_stream_never_has_all_the_decoders(cost):
    gate = threading.Event()

    async def main():
        decoders = Decoders(threads=4, cores=4, memory_bytes=1024 * MB)
        flood = [asyncio.create_task(decoders.run("flood", cost, gate.wait)) for _ in range(30)]
        try:
            return await asyncio.wait_for(decoders.run("camera", cost, lambda: "decoded"), 90)
        finally:
            gate.set()
            await asyncio.gather(*flood)

    assert asyncio.run(main()) == "decoded"


def test_one_requests_images_are_decoded_side_by_side_and_its_first_bad_one_is_named():
    together = threading.Barrier(4)

    def decode(number):
        if number % 2 == 0:
            together.wait(90)
        if number in (13, 15):
            raise ValueError(number)
        return number

    async def main():
        decoders = Decoders(threads=8, cores=8, memory_bytes=1024 * MB)
        assert await decoders.map("camera", range(8), lambda _: 0, decode) == list(range(8))
        with pytest.raises(ValueError, match="13"):
            await decoders.map("camera", range(10, 18), lambda _: 0, decode)

    asyncio.run(main())


def test_the_threads_follow_a_containers_cores(tiny, tmp_path):
    # joblib treats this variable as it does a cgroup's quota.
    with Server(tiny["vit"], tmp_path, env={"LOKY_MAX_CPU_COUNT": "1"}, threads=64) as server:
        assert server.ready().logged("ready")[0]["cores"] == 1
        assert server.metric("m2a_memory_bound_bytes", use="decoding") < 3000 * MB


@pytest.mark.parametrize(
    ("method", "route"), [("POST", "/reset"), ("DELETE", "/streams"), ("POST", "/restore")]
)
def test_learning_is_shared_and_an_operator_never_waits_for_it(tiny, tmp_path, method, route):
    with Server(tiny["vit"], tmp_path).ready() as server:
        greedy, camera = server.stream(**ENDLESS), server.stream(guard=False)
        snapshot = greedy.ok("POST", "/snapshots")["id"]
        greedy.predict(scenes(256))
        assert [camera.predict(scenes(4, n))["step"] for n in range(5)] == [0, 1, 2, 3, 4]
        assert server.metric("m2a_queue_frames") >= 256

        greedy.ok(method, route, {"snapshot": snapshot} if route == "/restore" else {})
        assert server.metric("m2a_steps_total", stream=greedy.name) == 0
        assert server.metric("m2a_stage_seconds_sum", stage="learn") > 0
        eventually(lambda: server.metric("m2a_queue_frames") == 0, seconds=20)
        assert greedy.predict(scenes(1))["step"] == 0
        assert server.metric("m2a_failed_steps_total") == 0


def test_only_bytes_that_arrived_count_and_a_stalled_body_ends(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--stall-seconds", 3).ready() as server, ExitStack() as held:
        routes = ["/predict", "/v2/models/m2a/infer", "/feedback", "/restore"] * 3
        clients = [held.enter_context(stalled_upload(server, route)) for route in routes]
        eventually(lambda: server.metric("m2a_queue_bytes") == 100 * len(routes))
        server.stream().predict(scenes(1))
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 408"}
        eventually(lambda: server.metric("m2a_queue_bytes") == 0)


def test_state_is_saved_in_time_whatever_clients_do(tiny, tmp_path):
    flags = ["--save-seconds", 3600, "--stall-seconds", 3600, "--drain-seconds", 1]
    with Server(tiny["vit"], tmp_path, *flags).ready() as server, stalled_upload(server) as client:
        server.stream("camera", guard=False).predict(scenes(4))
        server.stream("greedy", **ENDLESS).predict(scenes(256))
        assert server.stream("camera").state()["step"] == 1
        assert server.stop(signal.SIGTERM) == 0
        assert client.recv(12) == b"HTTP/1.1 503"
    with Server(tiny["vit"], tmp_path).ready() as server:
        assert server.stream("camera").state()["step"] == 1
        greedy = server.stream("greedy").state()
        assert (greedy["step"], greedy["waiting_frames"]) == (0, 256)


@pytest.mark.parametrize("named_by", ["sequence_id", "header", "query"])
def test_a_stream_has_one_share_by_any_route(tiny, tmp_path, named_by):
    data = [base64.b64encode(frame).decode() for frame in scenes(16)]
    body = {"inputs": [{"name": "images", "datatype": "BYTES", "shape": [16], "data": data}]}
    request = {
        "sequence_id": {"json": body | {"parameters": {"sequence_id": "flood"}}},
        "header": {"json": body, "headers": {"X-M2A-Stream": "flood"}},
        "query": {"json": body, "params": {"stream": "flood"}},
    }[named_by]
    with Server(tiny["vit"], tmp_path, "--queue-frames", 64).ready() as server:
        server.stream("flood", guard=False, steps=8)
        with ThreadPoolExecutor(24) as clients:
            post = server.http.post
            sent = [clients.submit(post, "/v2/models/m2a/infer", **request) for _ in range(120)]
            while not all(each.done() for each in sent):
                for name in ("camera", "default"):
                    server.stream(name).predict(scenes(1))
        assert {each.result().status_code for each in sent} == {200, 429}


def test_the_cap_on_streams_memory_holds_under_a_flood_of_names(tiny, tmp_path):
    flags = ["--stream-memory-mb", 0.5, "--budget", "auto", "--steps", 16]
    with Server(tiny["vit"], tmp_path, *flags).ready() as server, ThreadPoolExecutor(4) as clients:
        server.stream("camera").predict(scenes(4))
        one = server.metric("m2a_stream_memory_bytes")
        sent = [clients.submit(server.stream().post, scenes(4)) for _ in range(150)]
        sizes = []
        while not all(each.done() for each in sent):
            server.stream("camera").predict(scenes(1))
            sizes.append(server.metric("m2a_stream_memory_bytes"))
        accepted = sum(each.result().is_success for each in sent)
        assert accepted * one > 4 * 0.5 * MB
        assert max(sizes) < 0.5 * MB + 8 * one  # the requests under way were let in below the cap


def test_the_limit_on_whole_models_survives_a_restart(tiny, tmp_path):
    def status(server, name):
        return server.stream(name).call("PATCH", "/settings", json={"method": "cotta"}).status_code

    with Server(tiny["vit"], tmp_path).ready() as server:
        assert [status(server, name) for name in "abc"] == [200, 200, 409]
    with Server(tiny["vit"], tmp_path).ready() as server:
        assert [status(server, name) for name in "cd"] == [409, 409]
        assert [server.stream(name).post(scenes(4)).status_code for name in "ab"] == [200, 200]
        server.stream("a").ok("DELETE", "/streams")
        assert [status(server, name) for name in "cd"] == [200, 409]


def test_a_batch_norm_pass_that_would_not_fit_is_refused(tiny, tmp_path):
    with Server(tiny["resnet"], tmp_path, "--batch-memory-mb", 40).ready() as server:
        stream = server.stream()
        stream.predict(scenes(4))
        response = stream.post(scenes(256))
        assert (response.status_code, "--batch-memory-mb" in response.text) == (413, True)
        assert stream.state()["frames"] == 4
