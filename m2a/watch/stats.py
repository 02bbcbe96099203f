"""A stream's state in numbers, for people and for metrics."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from m2a.adapt.chunks import CHUNK
from m2a.budget import step_cost
from m2a.equaliser.spectra import Condition
from m2a.guard.report import GuardReport, guard_report
from m2a.models.model import Model
from m2a.state.stream import State
from m2a.stored import tensor_bytes
from m2a.teaching.report import TeachingReport, teaching_report

MOST_CLASSES = 32  # with more, only the largest shares are given
LARGEST_SHARES = 10
BOOKKEEPING_BYTES = 47 << 10  # of a stream's Python objects, its history in the server included

_distances = WeakTensorKeyDictionary()  # weights never change in place, so each is measured once


@dataclass(frozen=True)
class EqualiserReport(Condition):
    speckle: float  # the share of pixels that stand out from their neighbours
    strength: float  # the share of the departure that it corrects
    calibrated: bool  # if not, the reference is the built-in one of photographs


@dataclass(frozen=True)
class Stats:
    step: int
    frames: int
    waiting_frames: int
    unlearned_frames: int
    rejected_updates: int
    trained_values: int
    step_cost: float  # the most passes that learning may take for a frame
    forward_passes: int  # of single frames, that the budget has paid for
    backward_passes: int
    distance: float  # from the source weights, relative to their size
    losses: dict[str, float]
    entropy: float | None
    class_shares: dict[str, float]
    dark_share: float
    adapted_confidence: float | None
    frozen_confidence: float | None
    agreement: float | None
    drift: float | None
    guard: GuardReport
    memory_bytes: int
    equaliser: EqualiserReport | None
    teaching: TeachingReport | None  # for a classifier, or a detector that has one
    classifier: "Stats | None"  # whose frames are crops


def stream_stats(model: Model, state: State) -> Stats:
    answers, monitor, classes = state.answers, state.monitor, len(model.labels)
    weights, taught = state.method.weights(state.tensors), state.labelled_part
    is_teachable = taught.memory.model.task.is_teachable
    shares, indices = answers.class_shares.topk(
        classes if classes <= MOST_CLASSES else LARGEST_SHARES
    )
    return Stats(
        step=state.step,
        frames=answers.frames,
        waiting_frames=len(state.pending),
        unlearned_frames=answers.frames - len(state.pending) - state.learned_frames,
        rejected_updates=state.rejected_updates,
        trained_values=len(weights) if state.method.adapts else 0,
        step_cost=step_cost(state),
        forward_passes=state.forward_passes,
        backward_passes=state.backward_passes,
        distance=_distance(weights, state.groups.source),
        losses=state.losses if state.learned_frames else {},
        entropy=answers.entropy if answers.frames else None,
        class_shares={
            model.labels[i]: share
            for i, share in zip(indices.tolist(), shares.tolist(), strict=True)
        },
        dark_share=answers.dark_share,
        adapted_confidence=monitor.adapted_confidence if monitor.compared else None,
        frozen_confidence=monitor.frozen_confidence if monitor.compared else None,
        agreement=monitor.agreement if monitor.compared else None,
        drift=monitor.drift,
        guard=guard_report(state.guarded_part),
        memory_bytes=state_bytes(state),
        equaliser=_equaliser_report(model, state),
        teaching=teaching_report(taught.memory, taught.settings.teaches) if is_teachable else None,
        classifier=stream_stats(model.classifier, taught) if model.classifier else None,
    )


def state_bytes(state: State) -> int:
    fit = state.labelled_part.memory.fit
    return BOOKKEEPING_BYTES + tensor_bytes(state) + (fit.bytes if fit else 0)


def _equaliser_report(model: Model, state: State) -> EqualiserReport | None:
    if not (equaliser := state.equaliser).frames:
        return None
    return EqualiserReport(
        **vars(equaliser.condition),
        speckle=equaliser.speckle,
        strength=equaliser.need * equaliser.trusted,
        calibrated=model.calibrated,
    )


def _distance(weights: Tensor, source: Tensor) -> float:
    """Summed chunk by chunk, since the weights may be a whole model's."""
    if weights not in _distances:
        gap = size = 0.0
        for ours, theirs in zip(weights.split(CHUNK), source.split(CHUNK), strict=True):
            reference = theirs.cpu().double()  # large weights would overflow a float32 square
            gap += (ours.cpu() - reference).square().sum().item()
            size += reference.square().sum().item()
        _distances[weights] = math.sqrt(gap / (size or 1))  # a method's own may start at zero
    distance: float = _distances[weights]
    return distance
