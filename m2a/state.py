"""All that one stream is, as a value: a change makes a new one, and the model is never written."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from m2a.errors import DataError, SettingsError
from m2a.guard.continuity import Continuity
from m2a.guard.contrast import restored
from m2a.guard.prevent import prior_frames
from m2a.guard.state import Evidence, Guard
from m2a.intake import Answered, Intake
from m2a.methods import METHODS, change_settings
from m2a.methods.base import Method
from m2a.models.model import Model
from m2a.models.norms import Weights
from m2a.monitor import Monitor
from m2a.optimizers import Tensors
from m2a.settings import GuardPart, Settings

TRIAL_FRAMES = 64
RESTARTING = ("method", "layers", "optimizer")  # these shape the method's tensors


@dataclass(frozen=True)
class State:
    settings: Settings
    tensors: Tensors  # the method's own
    statistics: Tensor  # BatchNorm's running means and variances
    intake: Intake
    guard: Guard
    losses: dict[str, float]  # the last step's
    monitor: Monitor = field(default_factory=Monitor)
    step: int = 0  # updates in these weights
    draws: int = 0  # with the seed, where the stream's randomness stands
    learned_frames: int = 0
    rejected_updates: int = 0
    forward_passes: int = 0  # of single frames, after their answers
    backward_passes: int = 0
    credit: float = 0.0  # of the budget, in forward passes

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @property
    def guarded(self) -> bool:
        return self.settings.guard and self.method.adapts

    @property
    def on_trial(self) -> bool:
        """With BatchNorm, the adapted model differs before any step, so it is watched first."""
        unwatched = self.monitor.compared < TRIAL_FRAMES and not self.guard.labelled.overrules
        return self.guarded and len(self.statistics) > 0 and unwatched

    def guards_with(self, part: GuardPart) -> bool:
        return self.method.adapts and self.settings.guards_with(part)


def fresh(model: Model, settings: Settings) -> State:
    method, classes = METHODS[settings.method], len(model.labels)
    if len(model.logits_shape) > 1 and not method.segments:
        raise SettingsError(f"method {settings.method} needs a classifier, and this is a segmenter")
    nothing = Answered(
        torch.empty(0, 3, *model.preprocessing.size, dtype=torch.uint8),
        torch.empty(0, *model.logits_shape),
        torch.empty(0, dtype=torch.bool),
    )
    return State(
        settings=settings,
        tensors=method.start(model, settings),
        statistics=model.norms.source_statistics,
        intake=Intake(nothing, torch.zeros(classes), Continuity.none(classes)),
        guard=Guard(Evidence.none(classes)),
        losses=dict.fromkeys(method.losses, 0.0),
    )


def rolled_back(model: Model, state: State) -> State:
    """The source weights and a fresh optimiser, with the stream's record kept."""
    start = fresh(model, state.settings)
    return replace(state, tensors=start.tensors, statistics=start.statistics, step=0)


def with_settings(model: Model, state: State, changes: Mapping[str, Any]) -> State:
    before, after = state.settings, change_settings(state.settings, changes)
    if any(getattr(before, name) != getattr(after, name) for name in RESTARTING):
        return fresh(model, after)
    same_guard = (before.guard, before.guard_without) == (after.guard, after.guard_without)
    guard = state.guard if same_guard else fresh(model, after).guard
    return replace(state, settings=after, guard=guard)


def with_baseline(state: State) -> State:
    if not state.monitor.lit:
        raise DataError("the stream has no recent period yet; send it some frames that aren't dark")
    return replace(state, monitor=replace(state.monitor, baseline=state.monitor.recent))


def as_adapted(state: State, frames: Tensor) -> Tensor:
    """Frames as the adapted model is shown them. The frozen one sees them as they came."""
    return restored(frames) if state.guard.murky else frames


def adapted_weights(state: State, frames: int) -> Weights:
    """For a batch of that many frames. One of at least `min_batch` sets its own statistics."""
    own_statistics = state.method.adapts and frames >= state.settings.min_batch
    return Weights(
        state.method.weights(state.tensors),
        None if own_statistics else state.statistics,
        prior_frames(state.settings),
    )
