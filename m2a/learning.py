"""The parts of a frame's way after its answer. `pipeline.py` puts them in order."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from m2a.chunks import CHUNK
from m2a.methods.batch import Batch
from m2a.models.model import Model
from m2a.optimizers import Tensors
from m2a.runtime.passes import Work, infer
from m2a.state.monitor import Comparison
from m2a.state.pending import PendingFrames
from m2a.state.stream import State, adapted_weights

STATISTICS_MOMENTUM = 0.1


@dataclass(frozen=True)
class Update:
    """What a method's step proposes."""

    tensors: Tensors
    batch: Batch[Any]  # with the losses, the statistics and the passes of the step


def is_due(state: State) -> bool:
    return len(state.pending) >= state.settings.min_batch


def filter_pending(state: State) -> tuple[PendingFrames, State]:
    """The pending frames that the stages keep, and the state with none pending."""
    kept, stages = state.stages.filter(state.pending.frames)
    return state.pending[kept], replace(state, pending=state.pending[:0], stages=stages)


def compare(
    model: Model, state: State, batch: PendingFrames, count: int
) -> Work[tuple[Comparison, PendingFrames, State]]:
    """Show `count` frames to whichever model didn't answer them.

    It also returns the frames that can be learned from. A step needs the adapted model's logits, so
    if the frozen model answered, those are only the compared ones.
    """
    sample, passes = batch.evenly_spaced(count), 0
    frozen = adapted = sample.logits
    if not sample.by_frozen.all() and (model.learns or state.stages.alter_frames):
        frames = state.stages.enhance_for_frozen(sample.frames)
        weights = state.stages.adjust_for_frozen(model.source)
        output = yield from infer(model, frames, weights, sample.aspects)
        frozen, passes = output.logits.cpu().nan_to_num(0, 0, 0), passes + count
    if sample.by_frozen.any() and state.method.adapts:
        weights = adapted_weights(state, state.answers.last_batch)
        output = yield from infer(
            model, state.stages.enhance(sample.frames), weights, sample.aspects
        )
        adapted, passes = output.logits.cpu().nan_to_num(0, 0, 0), passes + count
    if state.guarded and batch.by_frozen.any():
        batch = replace(sample, logits=adapted)
    state = replace(state, forward_passes=state.forward_passes + passes)
    return Comparison(sample.frames, adapted, frozen, sample.aspects), batch, state


def monitor(model: Model, state: State, comparison: Comparison) -> State:
    return replace(state, monitor=state.monitor.update(model.task, comparison))


def select(state: State, batch: PendingFrames, count: int) -> PendingFrames:
    if count >= len(batch):
        return batch
    rows = state.stages.select(batch.logits, count)
    return batch[rows] if rows else batch.evenly_spaced(count)


def step(
    model: Model, state: State, frames: Tensor, logits: Tensor | None = None, cheap: bool = False
) -> Work[Update]:
    """The method's steps on enhanced frames. `logits` are the adapted model's, if known."""
    batch = Batch(
        model,
        frames,
        state.stages.tune(state.settings),
        random_generator(state),
        state.groups,
        replace(adapted_weights(state, len(frames)), statistics=None),
        answers=logits,
        answered_by=state.method.weights(state.tensors),
        cheap=cheap,
    )
    tensors = state.tensors
    for _ in range(state.settings.steps):
        tensors = yield from state.method.step(tensors, batch)
    return Update(tensors, batch)


def constrain(state: State, update: Update, frames: int) -> Update:
    """A method's reset is not an update to be limited, so what follows it starts at the source."""
    source = state.groups.source
    before = source if update.batch.was_reset else state.tensors["weights"]
    weights = state.stages.constrain(update.tensors["weights"], before, source, frames)
    return replace(update, tensors=update.tensors | {"weights": weights})


def install(state: State, update: Update) -> State:
    """The state with the update, unless it holds a value that isn't finite."""
    batch, statistics = update.batch, state.statistics
    if batch.statistics is not None:
        statistics = statistics.lerp(batch.statistics, STATISTICS_MOMENTUM)
    state = replace(
        state,
        draws=state.draws + 1,
        forward_passes=state.forward_passes + batch.forward_passes,
        backward_passes=state.backward_passes + batch.backward_passes,
    )
    values = (*update.tensors.values(), statistics, *batch.losses.values())
    parts = (part for value in values for part in value.flatten().split(CHUNK))
    if not torch.stack([part.isfinite().all().to(batch.model.device) for part in parts]).all():
        return replace(state, rejected_updates=state.rejected_updates + 1)
    return replace(
        state,
        tensors=update.tensors,
        statistics=statistics,
        losses=state.losses | {name: loss.item() for name, loss in batch.losses.items()},
        step=state.step + 1,
        learned_frames=state.learned_frames + len(batch.frames),
    )


def random_generator(state: State) -> Generator:
    """On the CPU and from two numbers, so that a stream draws the same masks on any device."""
    seed = np.random.SeedSequence([state.settings.seed, state.draws]).generate_state(1)
    return Generator().manual_seed(int(seed[0]))
