import asyncio
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch

from m2a.frames import Frames
from m2a.models.backends.base import Pass
from m2a.models.passes import Shown, infer
from service.runtime.scheduler import Priority
from service.runtime.worker import PAUSE_EVERY_SECONDS, Worker
from tests.support.models import scaled_norms
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes

SLOW = {"guard": False, "steps": 16, "views": 8}


def test_a_flood_is_refused_while_probes_and_other_streams_go_on(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--queue-frames", 64).ready() as server:
        flood, batch = server.stream(guard=False, steps=4), scenes(8)
        flood.predict(batch)
        process, statuses = psutil.Process(server.process.pid), Counter()
        before = process.memory_info().rss
        with ThreadPoolExecutor(48) as clients:
            sent = [clients.submit(flood.post, batch) for _ in range(600)]
            while not sent[-1].done():
                assert server.http.get("/healthz").is_success
                assert server.metric("m2a_queue_frames") <= 64
                assert server.stream("polite").post(batch[:1]).is_success
        for response in (future.result() for future in sent):
            statuses[response.status_code] += 1
            assert ("Retry-After" in response.headers) == (response.status_code == 429)
        assert statuses.keys() == {200, 429}
        assert flood.state()["step"] == 1 + statuses[200]
        assert process.memory_info().rss - before < 100 << 20
        eventually(lambda: server.metric("m2a_queue_frames") == 0)


def test_the_answer_leaves_first_and_a_client_that_left_is_dropped(server):
    stream, (frame,) = server.stream(**SLOW), scenes(1)
    left_before = server.metric("m2a_requests_total", status="499")
    stream.predict(scenes(64))
    assert server.metric("m2a_queue_frames") >= 64  # still being learned from
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        head = f"POST /predict?stream={stream.name} HTTP/1.1\r\nHost: localhost\r\n"
        client.sendall(f"{head}Content-Length: {len(frame)}\r\n\r\n".encode() + frame)
        eventually(lambda: server.metric("m2a_queue_frames") >= 65)
    assert stream.state()["frames"] == 64
    assert server.metric("m2a_requests_total", status="499") == left_before + 1


def test_auto_learns_in_spare_time_and_counts_what_it_left(server):
    stream = server.stream(budget="auto", **SLOW)
    steps = [stream.predict(scenes(16, 16 * n))["step"] for n in range(6)]
    assert steps[-1] < 5  # it didn't wait for each step
    eventually(lambda: stream.state()["waiting_frames"] == 0)
    state = stream.state()
    assert state["step"] >= 1
    assert state["unlearned_frames"] == 96 - 16 * state["step"]


def test_idle_streams_leave_memory_and_come_back_whole(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--stream-memory-mb", 0.3).ready() as server:
        streams = [server.stream() for _ in range(20)]
        states = []
        for place, stream in enumerate(streams):
            stream.predict(scenes(4, place))
            stream.predict(scenes(2, 50))
            states.append(stream.state())
        eventually(lambda: server.metric("m2a_stream_memory_bytes") <= 0.3 * 2**20)
        assert server.metric("m2a_streams") < 10
        assert [stream.state() for stream in streams] == states


def blocking(gate):
    gate.wait()
    yield from ()


def test_a_hung_worker_shows_and_shared_passes_keep_streams_apart(vit):
    frames = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8)
    streams = [scaled_norms(vit, 1 + n / 10) for n in range(5)]

    def broken():
        yield Pass([torch.zeros(1, 3, 5, 5)], vit.source)

    async def main():
        worker, gate = Worker(), threading.Event()
        works = [
            blocking(gate),
            broken(),
            *(infer(vit, Shown(Frames.of(frames), weights)) for weights in streams),
        ]
        jobs = asyncio.gather(
            *(worker.do(vit, work, Priority.ANSWER) for work in works), return_exceptions=True
        )
        await asyncio.to_thread(eventually, lambda: not worker.is_well(hung_seconds=0.1))
        gate.set()
        results = await jobs
        assert worker.is_well(hung_seconds=60)
        return results

    _, failure, *answers = asyncio.run(main())
    assert isinstance(failure, Exception)
    for weights, output in zip(streams, answers, strict=True):
        (alone,) = vit.backend.run([Pass([vit.backend.normalise(frames)], weights)])
        assert output.logits.numpy() == pytest.approx(alone.logits[0].numpy(), abs=1e-5)


def test_a_hung_worker_fails_healthz(tiny, tmp_path):
    with Server(tiny["vit"], tmp_path, "--hung-seconds", 1e-6).ready() as server:
        server.stream(**SLOW).predict(scenes(64))
        eventually(lambda: server.http.get("/healthz").status_code == 503)


def test_a_spare_pass_gives_way_to_an_answer_and_neither_changes(vit):
    images = torch.randn(2, 3, 32, 32)
    own, other = (scaled_norms(vit, scale) for scale in (1.1, 0.9))
    order, reached, queued = [], threading.Event(), threading.Event()

    def loss(views):
        reached.set()  # between the forward and the backward pass
        queued.wait()
        time.sleep(PAUSE_EVERY_SECONDS)  # a pass that has run for less than this never pauses
        return views[0].square().mean()

    def work(name, job):
        outcome = yield job
        order.append(name)
        return outcome

    spare, answer = Pass([images], own, loss), Pass([images], other)

    async def main():
        worker = Worker()
        learning = asyncio.create_task(worker.do(vit, work("spare", spare), Priority.SPARE))
        await asyncio.to_thread(reached.wait)
        answering = asyncio.create_task(worker.do(vit, work("answer", answer), Priority.ANSWER))
        await asyncio.sleep(0)
        queued.set()
        return await learning, await answering

    learned, answered = asyncio.run(main())
    assert order == ["answer", "spare"]
    torch.testing.assert_close(
        learned.gradient, vit.backend.run([spare])[0].gradient, rtol=0, atol=0
    )
    assert torch.equal(answered.logits[0], vit.backend.run([answer])[0].logits[0])


def test_only_the_worker_computes_with_a_team_of_threads(vit):
    def team():
        return torch.get_num_threads()
        yield

    async def teams():
        worker = Worker(threads=usual + 1)
        newcomer = await asyncio.to_thread(torch.get_num_threads)
        return await worker.do(vit, team(), Priority.ANSWER), newcomer

    usual = torch.get_num_threads()
    assert asyncio.run(teams()) == (usual + 1, usual)


def test_a_job_that_is_cancelled_as_it_begins_leaves_the_worker_alive(vit):
    begun, cancelled = threading.Event(), threading.Event()
    wanted = Pass([torch.zeros(2, 3, 32, 32)], vit.source)

    def slow_to_begin():
        begun.set()
        cancelled.wait()
        yield wanted

    async def main():
        worker = Worker()
        doomed = asyncio.create_task(worker.do(vit, slow_to_begin(), Priority.SPARE))
        await asyncio.to_thread(begun.wait)
        doomed.cancel()
        await asyncio.sleep(0.05)  # past the worker's next pause
        cancelled.set()
        frames = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)
        answering = worker.do(
            vit, infer(vit, Shown(Frames.of(frames), vit.source)), Priority.ANSWER
        )
        return await asyncio.wait_for(answering, 20)

    assert len(asyncio.run(main()).logits) == 1
