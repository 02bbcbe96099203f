"""Showing frames to both models, for the guard, and to the frozen one with and without repair."""

from m2a.budget import Plan
from m2a.frames import Frames, evenly_spaced
from m2a.models.model import Model
from m2a.models.passes import HostWork, Shown, infer_to_host
from m2a.state.monitor import Comparison
from m2a.state.pending import PendingFrames
from m2a.state.stream import State, for_adapted, for_frozen
from m2a.values import replace


def compare(
    model: Model, state: State, batch: PendingFrames, plan: Plan
) -> HostWork[tuple[Comparison, PendingFrames, State]]:
    """Show the watched frames to whichever model didn't answer them.

    It also returns the frames that can be learned from. A step needs the adapted model's logits, so
    if the frozen model answered, those are only the compared ones.
    """
    sample, shown = batch[evenly_spaced(plan.to_compare, len(batch))], {}
    if model.learns and not all(sample.by_frozen):
        shown["frozen"] = for_frozen(model, state, sample.frames)
    if state.method.adapts and any(sample.by_frozen):
        shown["adapted"] = for_adapted(state, sample.frames, state.answers.last_batch)
    if probed := evenly_spaced(plan.to_probe, len(sample)):
        shown["probed"] = _probe(model, state, sample.frames[probed])
    found = (yield infer_to_host(model, shown)) if shown else {}

    adapted, frozen = found.get("adapted", sample.logits), found.get("frozen", sample.logits)
    equaliser, clarity = state.equaliser, model.task.learning.clarity
    as_they_came = None if equaliser.is_repairing else sample.frames
    comparison = unrepaired = Comparison(as_they_came, adapted, frozen)
    if probed and equaliser.trusted:  # drift is of the frames as they came
        unrepaired = Comparison(sample.frames[probed], adapted[probed], found["probed"])
        equaliser = equaliser.judge(clarity(frozen[probed]), clarity(found["probed"]))
    elif probed:
        equaliser = equaliser.judge(clarity(found["probed"]), clarity(frozen[probed]))
    if state.guarded and any(batch.by_frozen):
        batch = replace(sample, logits=adapted)
    passes = state.forward_passes + sum(map(len, found.values()))
    monitor = state.monitor.update(model.task, unrepaired)
    state = replace(state, equaliser=equaliser, monitor=monitor, forward_passes=passes)
    return comparison, batch, state


def _probe(model: Model, state: State, frames: Frames) -> Shown:
    """Frames in the form that the frozen model doesn't otherwise see."""
    if (equaliser := state.equaliser).trusted:
        return Shown(frames, model.source)
    weights = replace(model.source, enlargement=equaliser.enlargement)
    return Shown(frames.with_pixels(equaliser.repair(frames.pixels)), weights)
