"""All that one stream is, as a value: a change makes a new one, and the model is never written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from m2a.adapt import METHODS
from m2a.adapt.batch import Batch
from m2a.adapt.chunks import CHUNK
from m2a.adapt.method import Method
from m2a.adapt.optimizers import OPTIMIZER_STATE, Tensors
from m2a.adapt.stages import Stages
from m2a.equaliser.equaliser import CleanLook, Equaliser
from m2a.errors import WrongModelError
from m2a.frames import Frames
from m2a.models.model import Model
from m2a.models.parameters import ParameterGroups, Weights
from m2a.models.passes import Shown
from m2a.naming.votes import Votes
from m2a.settings import RESTARTING, Settings
from m2a.state.camera import TEST_PHOTOS, Camera
from m2a.state.effort import Effort
from m2a.state.guard import Evidence, GuardState
from m2a.state.looks import Look, Looks
from m2a.state.monitor import AnswerStats, Monitor
from m2a.state.pending import PendingFrames
from m2a.state.shelf import Shelf
from m2a.stored import NOT_STORED, Stored
from m2a.teaching.glimpses import feature_width
from m2a.teaching.memory import Memory
from m2a.tracking.places import Places
from m2a.tracking.tracker import Tracker
from m2a.values import replace

STATISTICS_MOMENTUM = 0.1


@dataclass(frozen=True)
class State(Stored):
    settings: Settings = field(metadata=NOT_STORED)  # a snapshot has the choices ahead of the rest
    groups: ParameterGroups  # the parameters that the method trains
    tensors: Tensors  # the method's weights, its optimiser's moments, and whatever else it keeps
    statistics: Tensor  # BatchNorm's running means and variances
    equaliser: Equaliser
    stages: Stages
    pending: PendingFrames
    answers: AnswerStats
    guard: GuardState
    losses: dict[str, float]  # the last step's
    memory: Memory  # of its labels
    looks: Looks = field(default_factory=lambda: Looks(Look(torch.empty(0), torch.empty(0))))
    camera: Camera = field(default_factory=Camera)
    monitor: Monitor = field(default_factory=Monitor)
    tracker: Tracker = field(default_factory=lambda: Tracker.start(1, Places({}, {})))
    # With a classifier: a stream of its own, whose frames are crops, and their votes by track.
    classifier: "State | None" = field(default=None, metadata=NOT_STORED)
    votes: Votes = field(default_factory=Votes.start)
    shelf: Shelf = Shelf()
    step: int = 0  # updates in these weights
    draws: int = 0  # attempted updates; with the seed, it fixes the next step's randomness
    learned_frames: int = 0
    rejected_updates: int = 0
    forward_passes: int = 0  # of single frames, that the budget has paid for
    backward_passes: int = 0
    credit: float = 0.0  # unspent budget, in forward passes
    effort: Effort = Effort()

    @property
    def method(self) -> Method:
        return METHODS[self.settings.method]

    @property
    def learns(self) -> bool:
        """A model may have nothing to train, and its equaliser and stages work all the same."""
        return self.method.adapts and len(self.groups.source) > 0

    @property
    def guarded(self) -> bool:
        return self.settings.guard and self.method.adapts

    @property
    def has_camera(self) -> bool:
        return self.answers.frames > 0 or self.camera.frames > TEST_PHOTOS

    @property
    def has_batch(self) -> bool:
        return len(self.pending) >= self.settings.min_batch

    @property
    def is_due(self) -> bool:
        return self.has_batch or bool(self.classifier and self.classifier.has_batch)

    @property
    def labelled_part(self) -> "State":
        """The stream that labels are for."""
        return self.classifier or self

    @property
    def guarded_part(self) -> "State":
        """The one whose guard speaks for the stream."""
        is_learning = self.learns and self.settings.budget != 0
        return self if is_learning and not self.labelled_part.guard.doubtful else self.labelled_part

    def with_labelled_part(self, part: "State") -> "State":
        return replace(self, classifier=part) if self.classifier else part

    def with_memory(self, memory: Memory) -> "State":
        return self.with_labelled_part(replace(self.labelled_part, memory=memory))

    def state_dict(self) -> dict[str, Any]:
        """`snapshot.py` reads the classifier's part, once it knows that to fit."""
        return super().state_dict() | ({"classifier": self.classifier} if self.classifier else {})

    @property
    def is_source(self) -> bool:
        """Whether the adapted model is still the frozen one."""
        own_way = self.method.forward_for(self.settings, self.tensors)
        return not (self.step or len(self.statistics) or own_way)

    def random(self) -> torch.Generator:
        """For the next step. It is on the CPU, so a stream draws the same masks on any device."""
        seed = np.random.SeedSequence([self.settings.seed, self.draws]).generate_state(1)
        return torch.Generator().manual_seed(int(seed[0]))


def initial_state(model: Model, settings: Settings) -> State:
    method, classes = METHODS[settings.method], len(model.labels)
    method.check(settings.method, model)
    tensors = method.start(model, settings)
    swaps = method.adapts and method.descends and not method.trains_whole_model
    namer = model.classifier
    return State(
        settings=settings,
        groups=method.parameters(model, settings),
        tensors=tensors,
        statistics=model.source_statistics,
        equaliser=_fresh_equaliser(model, settings),
        stages=Stages.start(model, settings, adapting=method.adapts),
        pending=PendingFrames.empty(model),
        answers=AnswerStats(torch.zeros(classes)),
        guard=GuardState(Evidence.empty(classes)),
        losses=dict.fromkeys(method.losses, 0.0),
        memory=Memory.start(model, settings.own_classes * model.task.is_teachable),
        looks=Looks(Look(tensors["weights"] if swaps else torch.empty(0), model.source_statistics)),
        tracker=Tracker.start(classes, Places(settings.lines, settings.zones)),
        classifier=initial_state(namer, settings.for_classifier(namer)) if namer else None,
        votes=Votes.start(len(namer.labels), feature_width(namer)) if namer else Votes.start(),
    )


def _fresh_equaliser(model: Model, settings: Settings) -> Equaliser:
    """An export may hold a repair already."""
    by_default = settings.enhance == "auto" and settings.guard and not model.repairs
    is_on = METHODS[settings.method].adapts and (by_default or settings.enhance == "spectrum")
    free = model.preprocessing.keep_aspect and model.backend.can_enlarge
    spares = free and settings.enlarge == "auto"
    dehazes = model.task.gives == "boxes"
    return Equaliser.start(model.calibration, model.preprocessing.size, is_on, spares, dehazes)


# Which model answers on which frames


def for_adapted(state: State, frames: Frames, batch_size: int | None = None) -> Shown:
    weights = adapted_weights(state, len(frames) if batch_size is None else batch_size)
    return Shown(frames.with_pixels(state.equaliser.apply(frames.pixels)), weights)


def for_frozen(model: Model, state: State, frames: Frames) -> Shown:
    """The equaliser has no weights, so its repair outlasts a fall-back."""
    weights = _sized(state, model.source)
    return Shown(frames.with_pixels(state.equaliser.apply(frames.pixels)), weights)


def adapted_weights(state: State, frames: int) -> Weights:
    """For a batch of that many frames. One of at least `min_batch` uses its own statistics."""
    method = state.method
    own_statistics = method.adapts and frames >= state.settings.min_batch
    weights = Weights(
        state.groups.unpack(method.weights(state.tensors)),
        None if own_statistics else state.statistics,
        forward=method.forward_for(state.settings, state.tensors),
    )
    weights = state.stages.adjust(_sized(state, weights))
    if state.camera.is_fixed and state.camera.views:  # the batch is one picture's worth at most
        worth = 1 if state.equaliser.has_repair else max(state.camera.novelty, 1e-3)
        return replace(weights, prior_frames=round(weights.prior_frames * max(frames, 1) / worth))
    return weights


def _sized(state: State, weights: Weights) -> Weights:
    enlargement = state.equaliser.enlargement if state.equaliser.is_repairing else 1.0
    return replace(weights, enlargement=enlargement, own_shape=state.settings.tracks)


# From one state to the next


def with_update(state: State, tensors: Tensors, batch: Batch[Any]) -> State:
    """After a method's step on the batch. One that gave a value that isn't finite only counts."""
    statistics = state.statistics
    if batch.statistics is not None:
        statistics = statistics.lerp(batch.statistics, STATISTICS_MOMENTUM)
    state = replace(
        state,
        draws=state.draws + 1,
        forward_passes=state.forward_passes + batch.forward_passes,
        backward_passes=state.backward_passes + batch.backward_passes,
    )
    values = (*tensors.values(), statistics, *batch.losses.values())
    parts = (part for value in values for part in value.flatten().split(CHUNK))
    finite = torch.stack([part.isfinite().all().to(batch.model.device) for part in parts]).all()
    is_finite, *losses = torch.stack([finite, *batch.losses.values()]).tolist()  # one transfer
    if not is_finite:
        return replace(state, rejected_updates=state.rejected_updates + 1)
    return replace(
        state,
        tensors=tensors,
        statistics=statistics,
        losses=state.losses | dict(zip(batch.losses, losses, strict=True)),
        step=state.step + 1,
        learned_frames=state.learned_frames + len(batch.frames),
    )


def with_settings(model: Model, state: State, after: Settings) -> State:
    """What labels have taught outlasts even a new method."""
    before, classifier = state.settings, state.classifier
    if (namer := model.classifier) and classifier:
        classifier = with_settings(namer, classifier, after.for_classifier(namer))
    memory = state.memory.with_classes(after.own_classes * model.task.is_teachable)
    state = replace(state, memory=memory, classifier=classifier)
    if any(getattr(before, name) != getattr(after, name) for name in RESTARTING):
        fresh_state = replace(
            initial_state(model, after), memory=memory, classifier=classifier, shelf=state.shelf
        )
        return with_tracks_of(fresh_state, state)
    new_guard = (before.guard, before.guard_without) != (after.guard, after.guard_without)
    guard = GuardState(Evidence.empty(len(model.labels))) if new_guard else state.guard
    fresh = Stages.start(model, after, adapting=state.method.adapts)
    stages = state.stages.reconfigure(fresh, restart=new_guard)
    equaliser = _fresh_equaliser(model, after)
    if equaliser.is_on and state.equaliser.is_on and not new_guard:
        equaliser = replace(state.equaliser, spares_noise=equaliser.spares_noise)
    state = replace(state, settings=after, equaliser=equaliser, stages=stages, guard=guard)
    state = with_tracks_of(state, state)
    return state if before.roi == after.roi else with_new_view(state)


def with_tracks_of(state: State, earlier: State) -> State:
    """Tracks belong to the camera, so they outlast a change of weights or settings."""
    settings = state.settings
    tracker = earlier.tracker.with_places(Places(settings.lines, settings.zones))
    if not settings.tracks:
        return replace(state, tracker=tracker.without_tracks(), votes=state.votes.of(()))
    return replace(state, tracker=tracker, votes=earlier.votes)


def with_new_view(state: State) -> State:
    """Its next frames are taken for normal, as a new camera's are."""
    equaliser = replace(state.equaliser, clean=CleanLook())
    looks = replace(state.looks, by_name={})
    return replace(state, camera=Camera(), equaliser=equaliser, looks=looks)


def with_weights_of(model: Model, state: State, sibling: State) -> State:
    """What a sibling camera has learned, under this stream's settings, counts and evidence.

    The sibling's labels and own classes join this stream's.
    """
    if lacking := [n for n in sibling.settings.own_classes if n not in state.settings.own_classes]:
        own = {"own_classes": [*state.settings.own_classes, *lacking]}
        state = with_settings(model, state, state.settings.changed(own, model))
    state = _with_learning_of(model, state, sibling)
    if model.classifier and state.classifier and sibling.classifier:
        classifier = _with_learning_of(model.classifier, state.classifier, sibling.classifier)
        return replace(state, classifier=classifier)
    return state


def _with_learning_of(model: Model, state: State, sibling: State) -> State:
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
    state = replace(state, memory=state.memory.with_labels_of(sibling.memory))
    return replace(state, tensors=tensors, statistics=sibling.statistics, step=sibling.step)


def without_frames(state: State) -> State:
    """With no footage: no frame that waits, none that the method holds, and no thumbnail."""
    return replace(
        state,
        pending=state.pending.last(0),
        tensors=state.method.without_frames(state.tensors),
        stages=state.stages.without_frames(),
        camera=state.camera.without_frames(),
        classifier=state.classifier and without_frames(state.classifier),
    )


def merge_learning(before: State, learned: State, current: State) -> State:
    """One state for a stream that went on answering (`current`) while it learned from `before`."""
    if before.classifier and learned.classifier and current.classifier:
        classifier = merge_learning(before.classifier, learned.classifier, current.classifier)
        current = replace(current, classifier=classifier)
    if not before.has_batch:
        return current
    if current.camera.look != before.camera.look:  # what was learned is for another look
        return current
    return replace(
        learned,
        answers=current.answers,
        camera=current.camera,
        looks=current.looks,
        memory=current.memory,
        tracker=current.tracker,
        classifier=current.classifier,
        votes=current.votes,
        monitor=replace(learned.monitor, baseline_spectrum=current.monitor.baseline_spectrum),
        pending=current.pending.last(current.answers.frames - before.answers.frames),
        equaliser=current.equaliser.with_verdict_of(learned.equaliser),
        stages=learned.stages.merge(before.stages, current.stages),
    )
