"""A frame's way through a stream.

prepare → enhance → predict → smooth → ANSWER
→ filter → compare → monitor → guard → select → step → constrain → install
"""

from collections.abc import Generator
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from m2a import answering, budget, learning
from m2a.answering import Answer
from m2a.budget import Plan
from m2a.guard import policy as guard
from m2a.guard import repairs
from m2a.models.model import Model, Output
from m2a.runtime.passes import HostWork, Work, on_one_thread
from m2a.state import State

Process = Generator[Work[Any] | Answer | State, Any, State]


def process(
    model: Model, state: State, frames: Tensor | None, aspects: Tensor | None = None
) -> Process:
    """Answer the frames, then learn from those that are pending, and return the new state.

    It runs on the host, and yields the three pieces of work that need the device: the answer, the
    comparison and the step. It also pauses twice, so that a server can reply first and learn later.
    Without frames, it only learns. `aspects` come from stacking them.
    """
    if frames is not None:
        state = answering.prepare(state, frames)
        answer = yield from answering.predict(model, state, frames, aspects)
        answer, state = answering.smooth(state, answer)
        yield answer  # the caller has its answer from here on
        state = answering.enqueue(model, state, frames, answer, aspects)
        yield state  # a stream that learns in spare time stops here
    if not learning.is_due(state):
        return state

    arrived, rolled_back = state.pending.frames, False
    batch, state = learning.filter_pending(state)
    plan, state = budget.plan(state, len(batch))
    stages = state.stages  # as they answered, which the probe may change
    if plan.watched:
        comparison, batch, state = yield from learning.compare(model, state, batch, plan)
        unrepaired, state = repairs.judge(state, comparison)
        state = learning.monitor(model, state, unrepaired)
        if state.guarded:
            state, rolled_back = guard.check(model, state, comparison)
    if plan.learned and not rolled_back:
        chosen = learning.select(state, batch, plan.learned)
        state = yield _learn(model, state, stages.enhance(chosen.frames), chosen.logits, plan)
    # Stages observe last, so that the frames were learned from just as they were answered.
    return replace(state, stages=state.stages.observe(arrived))


def _learn(model: Model, state: State, frames: Tensor, logits: Tensor, plan: Plan) -> Work[State]:
    update = yield from learning.step(model, state, frames, logits, plan.cheap)
    update = learning.constrain(state, update, plan.frames)
    return learning.install(state, update)


def until_answer(running: Process) -> Work[Answer]:
    return on_one_thread(cast(HostWork[Answer], running))


def until_enqueued(running: Process) -> State:
    return cast(State, next(running))


def until_learned(running: Process) -> Work[State]:
    return on_one_thread(cast(HostWork[State], running))


def learn_pending(model: Model, state: State) -> Work[State]:
    return until_learned(process(model, state, None))


def predict_only(
    model: Model, state: State, frames: Tensor, aspects: Tensor | None = None
) -> Work[Answer]:
    """For frames that aren't part of the camera's sequence. The stream doesn't change."""
    return on_one_thread(answering.predict(model, state, frames, aspects))


def predict_and_learn(
    model: Model, state: State, frames: Tensor, aspects: Tensor | None = None
) -> Work[tuple[Answer, State]]:
    """For a caller that waits for both."""
    if _step_gives_answer(state, len(frames)) and not model.preprocessing.keep_aspect:
        update = yield from learning.step(model, state, frames)
        logits = torch.cat(update.batch.unmasked)[: len(frames)].cpu()
        if logits.isfinite().all():
            answer = Answer(logits, Output(logits), "adapted", state.step)
            state = answering.enqueue(model, learning.install(state, update), frames, answer)
            batch, state = learning.filter_pending(state)
            plan, state = budget.plan(state, len(batch))
            comparing = learning.compare(model, state, batch, plan)
            comparison, _, state = yield from on_one_thread(comparing)
            return answer, learning.monitor(model, state, comparison)
    running = process(model, state, frames, aspects)
    answer = yield from until_answer(running)
    until_enqueued(running)
    return answer, (yield from until_learned(running))


def _step_gives_answer(state: State, frames: int) -> bool:
    """The paper's step runs these very frames unmasked, so the answer needs no pass of its own."""
    settings = state.settings
    as_published = settings.budget == 1 and not settings.guard and not state.stages.on
    whole_batch = not state.pending and frames >= settings.min_batch
    return state.learns and state.method.masks and as_published and whole_batch
