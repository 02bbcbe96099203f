"""Learning from the waiting frames: watch, judge, choose, and take the method's step."""

from dataclasses import replace

import numpy as np
import torch
from torch import Generator, Tensor

from m2a.budget import plan
from m2a.guard import contrast, detect, prevent, recover
from m2a.intake import Answered, is_dark
from m2a.methods.batch import Batch
from m2a.models.model import Model
from m2a.passes import Work, counting, infer
from m2a.state import State, adapted_weights, as_adapted, rolled_back

STATISTICS_MOMENTUM = 0.1


def is_due(state: State) -> bool:
    return len(state.intake.waiting) >= state.settings.min_batch


def can_step_first(state: State, frames: int) -> bool:
    """Whether the step is on just these frames, whatever the answer, and runs them unmasked."""
    settings = state.settings
    whole_batch = settings.budget == 1 and not settings.guard and not state.intake.waiting
    return state.method.masks and whole_batch and frames >= settings.min_batch


def stepping_first(model: Model, state: State, frames: Tensor) -> Work[tuple[State, Tensor]]:
    """The state after a step, and the logits from before it, which so cost no pass."""
    batch = Batch(model, frames, state.settings, random_of(state))
    state = yield from _counted(_stepping(state, batch, len(frames)))
    return state, torch.cat(batch.unmasked)[: len(frames)].cpu()


def learning(model: Model, state: State, *, stepped: bool = False) -> Work[State]:
    waiting = state.intake.waiting
    murky = state.guards_with("contrast") and contrast.mostly_murky(waiting.frames)
    state = replace(state, intake=state.intake.after(state.intake))
    if state.guards_with("sift"):
        guard, kept = prevent.sift(state.guard, waiting.frames)
        state, waiting = replace(state, guard=guard), waiting[kept]
    state = yield from _counted(_learning_from(model, state, waiting, stepped))
    # These frames were learned from as they were answered, so `murky` changes last.
    return replace(state, guard=replace(state.guard, murky=murky))


def _counted(work: Work[State]) -> Work[State]:
    state, forward, backward = yield from counting(work)
    return replace(
        state,
        forward_passes=state.forward_passes + forward,
        backward_passes=state.backward_passes + backward,
    )


def _learning_from(model: Model, state: State, waiting: Answered, stepped: bool) -> Work[State]:
    allowed = plan(state, len(waiting))
    state = replace(state, credit=allowed.credit)
    if allowed.watched:
        state, watched = yield from _watching(model, state, waiting.spread(allowed.watched))
        if state.guarded:
            guard, roll_back = recover.judge(
                state.guard, state.intake.frames, state.settings, model.labels
            )
            state = replace(state, guard=guard)
            if roll_back:
                return rolled_back(model, state)
            if waiting.by_source.any():  # only of these do we know the adapted model's opinion
                waiting = watched
    if stepped or not allowed.learned:
        return state
    if allowed.learned >= len(waiting):
        chosen = waiting
    elif state.guards_with("choice"):
        chosen = waiting[prevent.surest_of_each_class(waiting.logits, allowed.learned)]
    else:
        chosen = waiting.spread(allowed.learned)
    batch = Batch(
        model,
        as_adapted(state, chosen.frames),
        state.settings,
        random_of(state),
        answers=chosen.logits,
        answered_by=state.method.weights(state.tensors),
        cheap=allowed.cheap,
        prior_frames=prevent.prior_frames(state.settings),
    )
    return (yield from _stepping(state, batch, standing_for=allowed.frames))


def _watching(model: Model, state: State, sample: Answered) -> Work[tuple[State, Answered]]:
    """Ask whichever model didn't answer. The sample returns with the adapted one's logits."""
    frozen = adapted = sample.logits
    if not sample.by_source.all():
        frozen = (yield from infer(model, sample.frames, model.source)).cpu().nan_to_num(0, 0, 0)
    if sample.by_source.any() and state.method.adapts:
        weights = adapted_weights(state, state.intake.last_batch)
        logits = yield from infer(model, as_adapted(state, sample.frames), weights)
        adapted = logits.cpu().nan_to_num(0, 0, 0)
    state = replace(state, monitor=state.monitor.comparing(adapted, frozen, is_dark(sample.frames)))
    if state.guarded:
        evidence = detect.weigh(state.guard.evidence, adapted, frozen, coupled=model.has_batch_norm)
        state = replace(state, guard=replace(state.guard, evidence=evidence))
    return state, replace(sample, logits=adapted)


def _stepping(state: State, batch: Batch, standing_for: int) -> Work[State]:
    model, settings, tensors = batch.model, state.settings, state.tensors
    for _ in range(settings.steps):
        tensors = yield from state.method.step(tensors, batch)
    if state.guarded:
        weights = tensors["weights"]
        if settings.guards_with("stride"):
            weights = prevent.shortened(state.tensors["weights"], weights, standing_for)
        if settings.guards_with("pull"):
            weights = prevent.pulled(weights, model.source_like(weights), standing_for)
        tensors = tensors | {"weights": weights}
    statistics = state.statistics
    if batch.statistics is not None:
        statistics = statistics.lerp(batch.statistics, STATISTICS_MOMENTUM)

    state = replace(state, draws=state.draws + 1)
    new_values = (*tensors.values(), statistics, *batch.losses.values())
    if not torch.stack([value.isfinite().all().to(model.device) for value in new_values]).all():
        return replace(state, rejected_updates=state.rejected_updates + 1)
    return replace(
        state,
        tensors=tensors,
        statistics=statistics,
        losses=state.losses | {name: loss.item() for name, loss in batch.losses.items()},
        step=state.step + 1,
        learned_frames=state.learned_frames + len(batch.frames),
    )


def random_of(state: State) -> Generator:
    """On the CPU and from two numbers, so that a stream draws the same masks on any device."""
    seed = np.random.SeedSequence([state.settings.seed, state.draws]).generate_state(1)
    return Generator().manual_seed(int(seed[0]))
