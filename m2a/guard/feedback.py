"""Labelled frames score adapted against frozen, and a clear result overrules the other signs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from m2a.errors import DataError
from m2a.guard.state import Labelled
from m2a.models.model import Model
from m2a.passes import Work, infer
from m2a.state import State, adapted_weights, as_adapted

HOLDS_FOR_FRAMES = 1000
CHANCE = 1 / 8  # of so lopsided a result between equal models; three to none is enough


@dataclass(frozen=True)
class FeedbackReport:
    frames: int
    adapted_correct: int
    frozen_correct: int
    better: Literal["adapted", "frozen", "undecided"]  # counting earlier feedback that still holds


def weighing(
    model: Model, state: State, frames: Tensor, truths: Sequence[int]
) -> Work[tuple[State, FeedbackReport]]:
    if len(model.logits_shape) > 1:
        raise DataError("feedback takes one label for each frame, so it needs a classifier")
    truth, seen, guard = torch.tensor(truths), state.intake.frames, state.guard
    logits = yield from infer(model, as_adapted(state, frames), adapted_weights(state, len(frames)))
    ours = logits.argmax(1).cpu() == truth
    theirs = (yield from infer(model, frames, model.source)).argmax(1).cpu() == truth

    earlier = guard.labelled if seen < guard.labelled.until_frame else Labelled()
    wins = earlier.adapted_only + int((ours & ~theirs).sum())
    losses = earlier.frozen_only + int((theirs & ~ours).sum())
    clear = _sign_test(wins, losses) <= CHANCE
    better: Literal["adapted", "frozen"] = "adapted" if wins > losses else "frozen"
    # Feedback on which they agree says nothing new, so it doesn't keep an old result alive.
    until = seen + HOLDS_FOR_FRAMES if (ours != theirs).any() else earlier.until_frame
    guard = replace(guard, labelled=Labelled(wins, losses, until, overrules=clear))
    if clear:
        reason = (
            f"Labels favour the {better} model: of the frames that only one got right, "
            f"adapted has {wins} and frozen {losses}."
        )
        guard = guard.noting(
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
