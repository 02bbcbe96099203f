"""A frame's way through a stream, in two steps. The library and the server both take them.

    answer: watch → repair → run → smooth → track → the answer, and its frames wait to be learned
    learn:  filter → compare → guard → the method's step → the new state

Neither changes its arguments: each returns a new `State`. "Source" is another word for the frozen
model.

Both are generators. `x = yield work` hands work to the thread that owns the model's device, and
gets its result. The library runs it at once, with `run_sync`. The server queues it among other
streams' work, and replies between the two steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from m2a import budget
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors, with_scaled_rate
from m2a.frames import Frames
from m2a.guard import policy as guard
from m2a.media.framing import Framing
from m2a.media.picture import Picture
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.models.passes import HostWork, Shown, Work, infer
from m2a.state.camera import TEST_PHOTOS, Camera
from m2a.state.pending import PendingFrames
from m2a.state.stream import State, adapted_weights, for_adapted, for_frozen, with_update
from m2a.tasks.results import Reporting
from m2a.tracking.following import Followed, follow
from m2a.watch import comparing, drift
from m2a.watch.frames import watch


class Lesson(NamedTuple):
    """The frames of one step."""

    pixels: Tensor
    logits: Tensor | None = None  # the answer's, if it has been given
    anchors: Tensor | None = None
    cheap: bool = False


class Update(NamedTuple):
    tensors: Tensors  # the method's new ones
    batch: Batch[Any]  # with the losses and the passes of its step


@dataclass(frozen=True)
class Answer:
    model: Model
    frames: Frames
    reporting: Reporting
    served_by: Literal["adapted", "source"]
    step: int
    output: Output  # the model's own
    logits: Tensor  # as they are served, after any correction and smoothing
    blank: Sequence[bool]  # whether each frame shows nothing
    update: Update | None = None  # if the step has been taken already
    followed: Followed | None = None  # if the stream tracks

    def result(self, row: int, top_k: int = 1, framing: Framing | None = None) -> Any:
        """One frame's class, tags, mask or boxes. It is made on request, as a mask is large."""
        model, own = self.model, self.frames.framings[row]
        framing = framing or own
        if self.followed:
            result: Any = self.followed.results[row].scaled(own.size, framing.size)
        else:
            result = model.task.read(self.logits[row], model.labels, framing, self.reporting, top_k)
        return replace(result, uncertain=True) if self.blank[row] else result


def answer(
    model: Model,
    state: State,
    frames: Frames,
    reporting: Reporting | None = None,
    *,
    adapt: bool = True,
    watched: bool = True,
    waits: bool = False,
) -> HostWork[tuple[Answer, State]]:
    """Answer from the weights as they are.

    Without `adapt`, nothing is learned. Unless the frames are `watched`, the state doesn't change.
    Only the library `waits` for `learn` too. For the paper's exact method, that saves a pass.
    """
    reporting = reporting or state.settings.reporting(model)
    pictures = [Picture(pixels) for pixels in frames.pixels.numpy()]
    if adapt and not state.has_camera:  # it has had only test photos
        state = replace(state, camera=Camera())
    if watched:  # `for_adapted` and `for_frozen` then repair the frames
        is_camera = adapt or state.has_camera or state.camera.frames + len(frames) > TEST_PHOTOS
        state = watch(model, state, frames, pictures, measures=is_camera)

    blank = [picture.shows_nothing for picture in pictures]
    made, update, output = partial(Answer, model, frames, reporting), None, None
    if adapt and waits and _step_gives_answer(model, state, len(frames)):
        update = yield _step(model, state, Lesson(frames.pixels))
        output = Output(torch.cat(update.batch.unmasked)[: len(frames)].cpu())
    elif guard.serves_adapted(state):
        output = yield _run(model, state, for_adapted(state, frames))

    if output and (logits := state.method.corrected(output.logits)).isfinite().all():
        given = made("adapted", state.step, output, logits, blank, update)
    else:  # the guard doubts the adapted model, or its logits overflowed
        output = yield _run(model, state, for_frozen(model, state, frames))
        given = made("source", 0, output, output.logits, blank)
    if adapt:
        logits, stages = state.stages.smooth(replace(given.output, logits=given.logits))
        given, state = replace(given, logits=logits), replace(state, stages=stages)
    if watched and state.settings.tracks:
        blind = [is_blank and state.camera.has_scenery for is_blank in blank]
        followed, tracker = follow(model, state.tracker, frames, given.logits, reporting, blind)
        given, state = replace(given, followed=followed), replace(state, tracker=tracker)
    if not adapt:
        if watched and state.has_camera:
            state = yield from drift.glance(model, state, _as_pending(given))
        return given, state
    return given, _with_pending(model, state, given)


def learn(model: Model, state: State, update: Update | None = None) -> HostWork[State]:
    """Check the pending frames and learn from them, once there are `min_batch` of them."""
    if not state.is_due:
        return state
    kept, stages = state.stages.filter(state.pending.frames.pixels)
    pending, state = state.pending[kept], replace(state, pending=state.pending.last(0))
    plan, state = budget.plan(replace(state, stages=stages), len(pending))
    repair = state.equaliser.apply  # as in the answer, even if the comparison pauses the equaliser

    if not plan.to_compare or (state.equaliser.is_repairing and not plan.to_probe):
        state = yield from drift.glance(model, state, pending)
    rolled_back, anchors = False, None
    if plan.to_compare:
        comparison, pending, state = yield from comparing.compare(model, state, pending, plan)
        state, rolled_back = guard.check(model, state, comparison)
        state = replace(state, stages=state.stages.compare(comparison.frozen))
        if len(comparison.frozen) == len(pending):
            anchors = state.stages.anchor(comparison.frozen)
    if rolled_back or not plan.to_learn:
        return state

    rows = state.stages.select(pending.logits, plan.to_learn)
    chosen, anchors = pending[rows], None if anchors is None else anchors[rows]
    lesson = Lesson(repair(chosen.frames.pixels), chosen.logits, anchors, plan.cheap)
    learned: State = yield _learn_from(model, state, lesson, plan.frames, update)
    return learned


def _learn_from(
    model: Model, state: State, lesson: Lesson, frames: int, update: Update | None
) -> Work[State]:
    """The step, limited by the stages, and installed unless it holds a value that isn't finite."""
    tensors, batch = update or (yield from _step(model, state, lesson))
    if state.method.descends:  # by small steps, as all but two baselines do
        source = state.groups.source
        before = source if batch.was_reset else state.tensors["weights"]
        weights = tensors["weights"]
        if state.guarded and state.camera.is_fixed:  # or it would learn its one view by heart
            weights = before.lerp(weights, state.camera.novelty)
        weights = state.stages.constrain(weights, before, source, frames)
        tensors = tensors | {"weights": weights}
    return with_update(state, tensors, batch)


def _step(model: Model, state: State, lesson: Lesson) -> Work[Update]:
    """The method's own step; M2A's is in `adapt/m2a.py`."""
    pixels, logits, anchors, cheap = lesson
    batch = Batch(
        model,
        pixels,
        with_scaled_rate(state.stages.tune(state.settings), len(pixels)),
        state.random(),
        state.groups,
        replace(adapted_weights(state, len(pixels)), statistics=None),  # BatchNorm takes its own
        answers=logits,
        answered_by=state.method.weights(state.tensors),
        cheap=cheap,
        anchors=None if anchors is None else anchors.to(model.device),
    )
    tensors = state.tensors
    for _ in range(state.settings.steps):
        tensors = yield from state.method.step(tensors, batch)
    return Update(tensors, batch)


def _run(model: Model, state: State, shown: Shown) -> Work[Output]:
    features = model.backend.gives_features and any(stage.reads_features for stage in state.stages)
    return (yield from infer(model, shown, features=features)).cpu()


def _with_pending(model: Model, state: State, given: Answer) -> State:
    """A stream that learns in spare time keeps only its newest frames."""
    count, new = len(given.frames), _as_pending(given)
    pending, answers = state.pending + new, state.answers.update(model.task, new, given.logits)
    if state.settings.budget == "auto":
        pending = pending.last(max(count, state.settings.min_batch))
    return replace(state, pending=pending, answers=answers)


def _as_pending(given: Answer) -> PendingFrames:
    by_frozen = [given.served_by == "source"] * len(given.frames)
    return PendingFrames(given.frames, given.output.logits, by_frozen)


def _step_gives_answer(model: Model, state: State, frames: int) -> bool:
    """The paper's step runs these very frames unmasked, so the answer needs no pass of its own."""
    settings, any_stage = state.settings, state.stages.on or state.equaliser.is_on
    as_published = settings.budget == 1 and not settings.guard and not any_stage
    whole_batch = not state.pending and frames >= settings.min_batch
    one_size = not model.preprocessing.keep_aspect
    return state.learns and state.method.masks and as_published and whole_batch and one_size
