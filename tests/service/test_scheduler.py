"""The order of jobs, with the worker's time given by the test."""

import asyncio
import time
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from m2a.models.backends.base import Pass
from m2a.models.parameters import OTHER_WEIGHTS, Weights
from service import pacing
from service.runtime.scheduler import NEW_STREAMS, FairQueue, Job, Priority, Turn

PASS_ROWS = 4
ROW_SECONDS = 0.01
MODEL = SimpleNamespace(name="small", pass_rows=PASS_ROWS, backend=object())


@pytest.fixture(autouse=True)
def _time_stands_still(monkeypatch):
    monkeypatch.setattr("service.runtime.scheduler.time", type("time", (), {"monotonic": float}))


def job(account, frames, priority=Priority.ANSWER, passes=1, model=MODEL, **more):
    wanted = Pass([torch.empty(min(frames, PASS_ROWS))], **{"weights": Weights({}), **more})
    return Job(model, (wanted for _ in range(passes)), priority, account, frames)


def take_turn(queue):
    turn = Turn(float("inf"))
    while not turn.jobs:
        queue.schedule(turn)
    queue.charge(turn, turn.passes * ROW_SECONDS)
    for each in turn.jobs:
        each.advance(outcome="done")
    queue.requeue(turn)
    return [each.account for each in turn.jobs]


def test_a_cameras_step_goes_before_a_busy_streams_answer():
    queue = FairQueue()
    queue.add(job("busy", 4, passes=1000))
    for _ in range(100):
        take_turn(queue)
    queue.add(job("camera", 4, Priority.LEARN, passes=6))
    assert [take_turn(queue) for _ in range(7)] == [["camera"]] * 6 + [["busy"]]


def test_a_large_request_is_behind_a_small_one_from_its_start():
    queue = FairQueue()
    queue.add(job("camera", 4))
    take_turn(queue)
    queue.add(job("newcomer", 256, passes=64))
    queue.add(job("camera", 4))
    assert take_turn(queue) == ["camera"]


def test_busy_streams_share_equally_however_many_jobs_each_has_and_none_starves():
    queue = FairQueue()
    for account, jobs, priority in (("a", 1, "ANSWER"), ("b", 20, "ANSWER"), ("c", 1, "LEARN")):
        for _ in range(jobs):
            queue.add(job(account, 256, Priority[priority], passes=10_000))
    turns = Counter(take_turn(queue)[0] for _ in range(3000))
    assert list(turns.values()) == pytest.approx([1000] * 3, rel=0.05)


@pytest.mark.parametrize("cameras", [1, 16])
def test_new_streams_get_a_third_however_many_others_are_busy(cameras):
    queue = FairQueue()
    for account in (*[NEW_STREAMS] * 5, *range(cameras)):
        queue.add(job(account, 4, passes=10_000))
    turns = Counter(take_turn(queue)[0] for _ in range(1500))
    assert turns[NEW_STREAMS] == pytest.approx(500, rel=0.05)


@pytest.mark.parametrize(("groups", "preempts"), [({}, True), ({OTHER_WEIGHTS: None}, False)])
def test_a_whole_models_pass_never_runs_inside_another(groups, preempts):
    queue, running = FairQueue(), Turn(float("inf"))
    queue.add(job("busy", 4))
    queue.schedule(running)
    queue.charge(running, 10)
    step = job("other", 1, Priority.LEARN, weights=Weights(groups), loss=sum)
    step.advance()
    queue.add(step)
    assert queue.should_preempt(running, room=1) == preempts


def test_merged_passes_keep_to_the_usual_sizes_and_leave_nobody_out():
    queue = FairQueue()
    for camera in range(47):
        queue.add(job(camera, 1, model=SimpleNamespace(**vars(MODEL) | {"pass_rows": 24})))
    turns = [take_turn(queue) for _ in range(4)]
    assert list(map(len, turns)) == [24, 16, 6, 1]
    assert sorted(camera for turn in turns for camera in turn) == list(range(47))


@pytest.mark.parametrize(
    ("accounts", "priority", "brief"),
    [("abcd", "ANSWER", True), ("aabc", "ANSWER", False), ("a", "LEARN", False)],
)
def test_only_answers_to_one_frame_a_stream_are_never_paused(accounts, priority, brief):
    queue, turn = FairQueue(), Turn(float("inf"))
    for account in accounts:
        queue.add(job(account, 1, Priority[priority]))
    queue.schedule(turn)
    assert (len(turn.jobs), queue.is_brief(turn)) == (len(accounts), brief)


def test_a_lone_refusal_leaves_at_once_and_a_flood_of_them_is_held(monkeypatch):
    pauses = []

    async def note(seconds):
        pauses.append(max(seconds, 0))

    async def refuse(times):
        for _ in range(times):
            await refusals.wait(1 << 20)

    now, refusals = time.monotonic(), pacing.RefusalPacing()
    monkeypatch.setattr(pacing, "asyncio", type("asyncio", (), {"sleep": note}))
    monkeypatch.setattr(pacing, "time", type("time", (), {"monotonic": lambda: now}))
    asyncio.run(refuse(100))
    assert (pauses[:5], pauses[-1]) == ([0] * 5, pytest.approx(pacing.LONGEST_PAUSE_SECONDS))
    now += 3
    asyncio.run(refuse(1))
    assert pauses[-1] == 0
