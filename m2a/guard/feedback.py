"""Labelled frames score adapted against frozen, and a clear result overrules the other signs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from m2a.errors import DataError
from m2a.models.model import Model
from m2a.runtime.passes import Work, infer
from m2a.state.guard import Feedback
from m2a.state.stream import State, adapted_weights

HOLDS_FOR_FRAMES = 1000
SIGNIFICANCE = 1 / 8  # of the sign test; three frames to none are enough


@dataclass(frozen=True)
class FeedbackReport:
    frames: int
    adapted_correct: int
    frozen_correct: int
    better: Literal["adapted", "frozen", "undecided"]  # counting earlier feedback that still holds


def apply_feedback(
    model: Model, state: State, frames: Tensor, truths: Sequence[int]
) -> Work[tuple[State, FeedbackReport]]:
    if not model.task.one_class_per_frame:
        raise DataError("feedback takes one label for each frame, so it needs a classifier")
    truth, seen, guard = torch.tensor(truths), state.answers.frames, state.guard
    weights = adapted_weights(state, len(frames))
    adapted = yield from infer(model, state.stages.enhance(frames), weights)
    frozen = yield from infer(model, frames, model.source)
    ours, theirs = (model.task.classes(each.logits).cpu() == truth for each in (adapted, frozen))

    earlier = guard.feedback if seen < guard.feedback.until_frame else Feedback()
    wins = earlier.adapted_only + int((ours & ~theirs).sum())
    losses = earlier.frozen_only + int((theirs & ~ours).sum())
    clear = _sign_test(wins, losses) <= SIGNIFICANCE
    better: Literal["adapted", "frozen"] = "adapted" if wins > losses else "frozen"
    # Feedback on which they agree says nothing new, so it doesn't keep an old result alive.
    until = seen + HOLDS_FOR_FRAMES if (ours != theirs).any() else earlier.until_frame
    guard = replace(guard, feedback=Feedback(wins, losses, until, overrules=clear))
    if clear:
        reason = (
            f"Labels favour the {better} model: of the frames that only one got right, "
            f"adapted has {wins} and frozen {losses}."
        )
        guard = guard.with_event(
            "feedback", seen, reason, doubtful=better == "frozen", trying_since=seen
        )
    report = FeedbackReport(
        len(frames), int(ours.sum()), int(theirs.sum()), better if clear else "undecided"
    )
    return replace(state, guard=guard) if state.settings.guard else state, report


def _sign_test(wins: int, losses: int) -> float:
    """The chance of so few heads, or fewer, from a fair coin."""
    tosses, fewer = wins + losses, min(wins, losses)
    if tosses > 1000:
        return math.erfc((tosses - 2 * fewer) / math.sqrt(2 * tosses)) / 2
    return sum(math.comb(tosses, heads) for heads in range(fewer + 1)) / float(2**tosses)
