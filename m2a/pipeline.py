"""A frame's way through a stream, in two steps. The library and the server both take them.

    answer: watch → repair → run → smooth → teach → track → name → the answer
    learn:  filter → compare → guard → the method's step → the new state

Answered frames wait to be learned from. A classifier's crops take the same two steps, inside their
detector's. Neither step changes its arguments: each returns a new `State`. "Source" is another word
for the frozen model.

Both are generators. `x = yield work` hands work to the thread that owns the model's device, and
gets its result. The library runs it at once, with `run_sync`. The server queues it among other
streams' work, and replies between the two steps.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from m2a import budget
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import with_scaled_rate
from m2a.answer import Answer, Cropped, Update
from m2a.frames import Frames, evenly_spaced
from m2a.guard import policy as guard
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.models.passes import HostWork, Shown, Work, on_model, output_on_host
from m2a.naming.crops import MOST_AT_ONCE, Ballot, Cutter, cut_out
from m2a.naming.names import named, names_of
from m2a.results import Reporting
from m2a.state.camera import TEST_PHOTOS, Camera
from m2a.state.pending import PendingFrames
from m2a.state.stream import State, adapted_weights, for_adapted, for_frozen, with_update
from m2a.tracking.following import Followed, follow
from m2a.values import replace
from m2a.watch import comparing, drift
from m2a.watch.frames import watch


class Lesson(NamedTuple):
    """The frames of one step."""

    pixels: Tensor
    logits: Tensor | None = None  # the answer's, if it has been given
    anchors: Tensor | None = None
    cheap: bool = False


def answer(
    model: Model,
    state: State,
    frames: Frames,
    reporting: Reporting | None = None,
    *,
    adapt: bool = True,
    watched: bool = True,
    waits: bool = False,
    cut: Cutter | None = None,
) -> HostWork[tuple[Answer, State]]:
    """Answer from the weights as they are.

    Without `adapt`, nothing is learned. Unless the frames are `watched`, the state doesn't change.
    Only the library `waits` for `learn` too. For the paper's exact method, that saves a pass.
    A model with a classifier needs a way to `cut` crops from the pictures as they came.
    """
    reporting = reporting or state.settings.reporting(model)
    if adapt and not state.has_camera:  # it has had only test photos
        state = replace(state, camera=Camera())
    if watched:  # `for_adapted` and `for_frozen` then repair the frames
        is_camera = adapt or state.has_camera or state.camera.frames + len(frames) > TEST_PHOTOS
        state = watch(model, state, frames, measures=is_camera)

    blank = [picture.shows_nothing for picture in frames.pictures]
    made, update, output = partial(Answer, model, frames, reporting), None, None
    if adapt and waits and _step_gives_answer(model, state, len(frames)):
        update = yield _step(model, state, Lesson(frames.pixels))
        output = Output(torch.cat(update.batch.unmasked)[: len(frames)].cpu())
    elif guard.serves_adapted(state):
        output = yield _run(model, state, for_adapted(state, frames))

    if output and np.isfinite((logits := state.method.corrected(output.logits)).numpy()).all():
        given = made("adapted", state.step, output, logits, blank, update)
    else:  # the guard doubts the adapted model, or its logits overflowed
        output = yield _run(model, state, for_frozen(model, state, frames))
        given = made("source", 0, output, output.logits, blank)
    if adapt:
        logits, stages = state.stages.smooth(replace(given.output, logits=given.logits))
        given, state = replace(given, logits=logits), replace(state, stages=stages)
    if _remembers(state):
        given, state = _taught(state, given, watched and (adapt or state.has_camera))
    if watched and state.settings.tracks:
        blind = [is_blank and state.camera.has_scenery for is_blank in blank]
        followed, tracker = follow(model, state.tracker, frames, given.logits, reporting, blind)
        given, state = replace(given, followed=followed), replace(state, tracker=tracker)
    if state.classifier and cut:
        given, state = yield from _named(state, given, cut, adapt, watched)
    if not adapt:
        if watched and state.has_camera:
            state = yield from drift.glance(model, state, _as_pending(given))
        return given, state
    return given, _with_pending(model, state, given)


def learn(model: Model, state: State, update: Update | None = None) -> HostWork[State]:
    """Check the pending frames and learn from them, once there are `min_batch` of them."""
    if (namer := model.classifier) and state.classifier:
        learned_crops = yield from on_model(namer, learn(namer, state.classifier))
        state = replace(state, classifier=learned_crops)
    if not state.has_batch:
        return state
    kept, stages = state.stages.filter(state.pending.frames)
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
        if len(comparison.frozen) == len(pending) or plan.anchored:
            anchors = state.stages.anchor(comparison.frozen)
        if anchors is not None:  # only the compared frames have one
            pending = pending[evenly_spaced(len(anchors), len(pending))]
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
    weights = adapted_weights(state, len(pixels))
    batch = Batch(
        model,
        pixels,
        with_scaled_rate(state.stages.tune(state.settings), len(pixels)),
        state.random(),
        state.groups,
        replace(weights, statistics=None, for_learning=True),  # BatchNorm takes its own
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
    reads = model.task.is_teachable or any(stage.reads_features for stage in state.stages)
    return output_on_host(model, shown, features=reads)


def _remembers(state: State) -> bool:
    """A method as it was published keeps nothing for labels until it gets one."""
    is_wanted = state.settings.guard or state.memory.fit is not None
    return is_wanted and state.settings.teaches and state.memory.model.task.is_teachable


def _taught(state: State, given: Answer, is_camera: bool) -> tuple[Answer, State]:
    output = given.untaught_output
    if is_camera:
        state = replace(state, memory=state.memory.after(output))
    if not (memory := state.memory).fit:
        return given, state
    taught = replace(given, logits=memory.corrected(output), untaught=given.logits)
    return replace(taught, own_classes=memory.own_classes), state


def _named(
    state: State, given: Answer, cut: Cutter, adapt: bool, watched: bool
) -> HostWork[tuple[Answer, State]]:
    """Crops go to the classifier in rounds, until no track wants another."""
    namer, own, frames = given.model.classifier, state.labelled_part, given.frames
    assert namer
    if watched and given.followed:
        followed, earlier = given.followed, state.votes
    else:  # its boxes have no tracks
        results = [given.result(row) for row in range(len(frames))]
        followed, earlier = Followed(results), state.votes.of(())
    ballot, cropped = Ballot.on(earlier, frames, followed), []
    while crops := ballot.next_round():
        images = cut_out(crops, cut)
        seen = [namer.preprocessing.see(image, None, crop=False) for image in images]
        batch = namer.preprocessing.batch(seen, [frames.times[crop.row] for crop in crops])
        work = answer(namer, own, batch, adapt=adapt, watched=watched)
        found, own = yield from on_model(namer, work)
        rows = ballot.count(namer, crops, found.untaught_output)
        cropped.append(Cropped(found, images, {row: crops[row].track for row in rows}))

    names = names_of(own.memory, ballot.votes, own.settings.teaches)
    given = replace(given, followed=named(followed, names), own_classes=own.memory.own_classes)
    if not watched:
        return given, state
    own = replace(own, pending=own.pending.last(max(MOST_AT_ONCE, own.settings.min_batch)))
    votes = replace(earlier, by_track=ballot.votes).of(set(state.tracker.tracks["number"].tolist()))
    return replace(given, cropped=cropped, votes=ballot.changed), replace(
        state, classifier=own, votes=votes
    )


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
    as_published = settings.budget == 1 and not (settings.guard or any_stage or state.memory.fit)
    whole_batch = not state.pending and frames >= settings.min_batch
    one_size = not model.preprocessing.keep_aspect
    return state.learns and state.method.masks and as_published and whole_batch and one_size
