"""All that one stream is, as a value: a change makes a new one, and the model is never written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from m2a.errors import WrongModelError
from m2a.methods import METHODS, change_settings
from m2a.methods.base import Method
from m2a.models.model import Model
from m2a.models.parameters import ParameterGroups, Weights
from m2a.optimizers import OPTIMIZER_STATE, Tensors
from m2a.settings import Settings
from m2a.stages import Stages
from m2a.state.guard import Evidence, GuardState
from m2a.state.monitor import AnswerStats, Monitor
from m2a.state.pending import PendingFrames
from m2a.stored import NOT_STORED, Stored

RESTARTING = ("method", "layers", "optimizer")  # these settings shape the method's tensors


@dataclass(frozen=True)
class State(Stored):
    settings: Settings = field(metadata=NOT_STORED)  # a snapshot has them ahead of the rest
    groups: ParameterGroups  # the parameters that the method trains
    tensors: Tensors  # the method's weights, its optimiser's moments, and whatever else it keeps
    statistics: Tensor  # BatchNorm's running means and variances
    stages: Stages
    pending: PendingFrames
    answers: AnswerStats
    guard: GuardState
    losses: dict[str, float]  # the last step's
    monitor: Monitor = field(default_factory=Monitor)
    step: int = 0  # updates in these weights
    draws: int = 0  # attempted updates; with the seed, it fixes the next step's randomness
    learned_frames: int = 0
    rejected_updates: int = 0
    forward_passes: int = 0  # of single frames, after their answers
    backward_passes: int = 0
    credit: float = 0.0  # unspent budget, in forward passes

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @property
    def learns(self) -> bool:
        """A model may have nothing to train, and its stages work all the same."""
        return self.method.adapts and len(self.groups.source) > 0

    @property
    def guarded(self) -> bool:
        return self.settings.guard and self.method.adapts


def initial_state(model: Model, settings: Settings) -> State:
    method, classes = METHODS[settings.method], len(model.labels)
    method.check(settings.method, model)
    return State(
        settings=settings,
        groups=method.parameters(model, settings),
        tensors=method.start(model, settings),
        statistics=model.norms.source_statistics,
        stages=Stages.start(model, settings, adapting=method.adapts),
        pending=PendingFrames.empty(model),
        answers=AnswerStats(torch.zeros(classes)),
        guard=GuardState(Evidence.empty(classes)),
        losses=dict.fromkeys(method.losses, 0.0),
    )


def with_settings(model: Model, state: State, changes: Mapping[str, Any]) -> State:
    before, after = state.settings, change_settings(state.settings, changes, model)
    if any(getattr(before, name) != getattr(after, name) for name in RESTARTING):
        return initial_state(model, after)
    new_guard = (before.guard, before.guard_without) != (after.guard, after.guard_without)
    guard = GuardState(Evidence.empty(len(model.labels))) if new_guard else state.guard
    fresh = Stages.start(model, after, adapting=state.method.adapts)
    stages = state.stages.reconfigure(fresh, restart=new_guard)
    return replace(state, settings=after, stages=stages, guard=guard)


def with_weights_of(model: Model, state: State, sibling: State) -> State:
    """What a sibling camera has learned, under this stream's settings, counts and evidence."""
    for name in ("method", "layers"):
        if (ours := getattr(state.settings, name)) != (theirs := getattr(sibling.settings, name)):
            raise WrongModelError(
                f"those weights were learned with {name} {theirs}, and this stream has {ours}; "
                "change its setting first, or restore the whole snapshot"
            )
    tensors = sibling.method.without_frames(sibling.tensors)
    if state.settings.optimizer != sibling.settings.optimizer:
        fresh = state.method.start(model, state.settings)
        tensors = fresh | {name: tensors[name] for name in fresh.keys() - OPTIMIZER_STATE}
    return replace(state, tensors=tensors, statistics=sibling.statistics, step=sibling.step)


def without_frames(state: State) -> State:
    """With no footage: no frame that waits, none that the method holds, and no thumbnail."""
    return replace(
        state,
        pending=state.pending[:0],
        tensors=state.method.without_frames(state.tensors),
        stages=state.stages.without_frames(),
    )


def merge_learning(before: State, learned: State, current: State) -> State:
    """One state for a stream that went on answering (`current`) while it learned from `before`."""
    arrived = current.answers.frames - before.answers.frames
    return replace(
        learned,
        answers=current.answers,
        pending=current.pending[max(0, len(current.pending) - arrived) :],
        stages=learned.stages.merge(before.stages, current.stages),
    )


def adapted_weights(state: State, frames: int) -> Weights:
    """For a batch of that many frames. One of at least `min_batch` uses its own statistics."""
    method = state.method
    own_statistics = method.adapts and frames >= state.settings.min_batch
    weights = Weights(
        state.groups.unpack(method.weights(state.tensors)),
        None if own_statistics else state.statistics,
        forward=method.forward_for(state.settings, state.tensors),
    )
    return state.stages.adjust(weights)
