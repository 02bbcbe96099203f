"""Whether the equaliser helps: the frozen model sees some frames with its repair and without."""

from dataclasses import replace

from m2a.models.model import Model
from m2a.runtime.passes import Work, infer
from m2a.state.monitor import Comparison
from m2a.state.stream import State


def probe(
    model: Model, state: State, watched: Comparison, count: int
) -> Work[tuple[Comparison, State]]:
    """Show `count` watched frames to the frozen model in the form that it hasn't seen.

    The comparison that it returns has the frozen model on frames as they came, as drift needs.
    """
    equaliser = state.stages.equaliser
    if not (equaliser and count):
        return watched, state
    sample = watched.evenly_spaced(count)
    unseen, weights = sample.frames, model.source
    if not equaliser.trusted:
        unseen = equaliser.repair(unseen)
        weights = replace(weights, enlargement=equaliser.enlargement)
    output = yield from infer(model, unseen, weights, sample.aspects)
    logits = output.logits.cpu().nan_to_num(0, 0, 0)
    if equaliser.trusted:
        equaliser, watched = equaliser.judge(sample.frozen, logits), replace(sample, frozen=logits)
    else:
        equaliser = equaliser.judge(logits, sample.frozen)
    stages = state.stages.with_stage(equaliser)
    return watched, replace(state, stages=stages, forward_passes=state.forward_passes + count)
