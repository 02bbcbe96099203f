"""The worker and the host's part beside it, with real passes."""

import asyncio
import threading

import pytest
import torch

from m2a import Stream, pipeline
from m2a.frames import Frames
from m2a.models.passes import Shown, infer, run_sync
from service.runtime.host import BRIEF_BYTES, Host
from service.runtime.scheduler import Priority
from service.runtime.worker import Worker
from tests.support.models import scaled_norms
from tests.support.scenes import scene


def frames_of(model, count):
    return torch.stack([model.preprocessing.frame(scene(number)) for number in range(count)])


def test_many_cameras_answers_run_in_two_halves_each_with_its_own_weights(vit, monkeypatch):
    frames, shared = frames_of(vit, 12), []
    is_held, gate = threading.Event(), threading.Event()

    def noting(passes, run=vit.backend.run):
        shared.append((threading.current_thread().name.split("_")[0], len(passes)))
        return run(passes)

    def until_all_have_come():
        is_held.set()
        gate.wait(90)
        yield from ()

    def answer(camera):
        return infer(
            vit, Shown(Frames.of(frames[camera, None]), scaled_norms(vit, 1 + camera / 10))
        )

    async def main():
        worker = Worker(threads=2)
        works = [until_all_have_come(), *map(answer, range(12))]
        first, *rest = (worker.do(vit, w, Priority.ANSWER, str(n)) for n, w in enumerate(works))
        blocked = asyncio.create_task(first)
        await asyncio.to_thread(is_held.wait, 90)
        answers = asyncio.gather(*rest)
        await asyncio.sleep(0)
        gate.set()
        return (await asyncio.gather(blocked, answers))[1]

    monkeypatch.setattr(vit.backend, "run", noting)
    outputs = asyncio.run(main())
    monkeypatch.undo()
    for camera, output in enumerate(outputs):
        assert torch.allclose(output.logits, run_sync(vit, answer(camera)).logits, atol=1e-5)
    assert shared == ([("half", 6)] * 2 if vit.device.type == "cpu" else [("worker", 12)])


@pytest.mark.parametrize("frame_bytes", [1, BRIEF_BYTES], ids=["brief", "long"])
@pytest.mark.parametrize(("budget", "pieces"), [(0, 1), (1, 3)])
def test_the_worker_gets_only_what_needs_the_model(vit, monkeypatch, frame_bytes, budget, pieces):
    """Not the guard, nor a stream that learns nothing, which would wait its turn as for a step."""
    frames, stream, worker = frames_of(vit, 4), Stream(vit, budget=budget), Worker()
    handed, guarding, do, check = [], [], worker.do, pipeline.guard.check

    def noting(*arguments):
        guarding.append(threading.current_thread().name)
        return check(*arguments)

    async def main():
        host, answering = (
            Host(worker),
            pipeline.answer(vit, stream.state, Frames.of(frames)),
        )
        _, state = await host.run(vit, answering, Priority.ANSWER, "camera", 4)
        return await host.run(vit, pipeline.learn(vit, state), Priority.LEARN, "camera", 4)

    monkeypatch.setattr("service.runtime.host.frame_bytes", lambda _: frame_bytes)
    monkeypatch.setattr(worker, "do", lambda *job: handed.append(job) or do(*job))
    monkeypatch.setattr(pipeline.guard, "check", noting)
    state = asyncio.run(main())
    assert (len(handed), len(guarding), "worker" in guarding) == (pieces, budget, False)
    stream.predict(frames)
    assert torch.allclose(state.tensors["weights"], stream.state.tensors["weights"], atol=1e-6)
