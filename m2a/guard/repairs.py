"""Whether the equaliser helps: the frozen model sees some frames with its repair and without."""

from dataclasses import replace

from m2a.models.model import Model
from m2a.runtime.passes import Shown
from m2a.state.monitor import Comparison
from m2a.state.pending import PendingFrames
from m2a.state.stream import State


def probe(model: Model, state: State, sample: PendingFrames) -> Shown:
    """Watched frames in the form that the frozen model doesn't otherwise see."""
    equaliser = state.stages.equaliser
    if not equaliser or equaliser.trusted:
        return Shown(sample.frames, model.source, sample.aspects)
    weights = replace(model.source, enlargement=equaliser.enlargement)
    return Shown(equaliser.repair(sample.frames), weights, sample.aspects)


def judge(state: State, watched: Comparison) -> tuple[Comparison, State]:
    """It returns a comparison with the frozen model on frames as they came, as drift needs."""
    equaliser, probed = state.stages.equaliser, watched.probed
    if not equaliser or probed is None:
        return watched, state
    sample = watched.evenly_spaced(len(probed))
    if equaliser.trusted:
        equaliser, watched = equaliser.judge(sample.frozen, probed), replace(sample, frozen=probed)
    else:
        equaliser = equaliser.judge(probed, sample.frozen)
    return watched, replace(state, stages=state.stages.with_stage(equaliser))
