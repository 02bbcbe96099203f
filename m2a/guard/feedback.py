"""Labelled frames score adapted against frozen, and a clear result overrules the other signs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

import torch

from m2a.state.guard import KEPT_LABELS, Feedback
from m2a.state.stream import State
from m2a.teaching.examples import key_of

HOLDS_FOR_FRAMES = 1000
SIGNIFICANCE = 1 / 8  # of the sign test; three frames to none are enough
ADAPTED_ONLY, FROZEN_ONLY = 1, -1  # which model got a frame right; 0 is both or neither

Better = Literal["adapted", "frozen", "undecided"]


class Judgement(NamedTuple):
    frame: int  # a hash
    label: int
    outcome: int  # ADAPTED_ONLY, FROZEN_ONLY or 0


def weigh(state: State, judgements: Iterable[Judgement]) -> tuple[State, Better]:
    """Add these to the feedback that still holds, and let a clear result decide who answers."""
    seen, guard = state.answers.frames, state.guard
    earlier = guard.feedback if seen < guard.feedback.until_frame else Feedback()
    feedback = _count(earlier, judgements)
    wins, losses = feedback.adapted_only, feedback.frozen_only
    clear = _sign_test(wins, losses) <= SIGNIFICANCE
    better: Better = "undecided" if not clear else "adapted" if wins > losses else "frozen"
    # A retry, or frames on which the models agree, say nothing new, and keep no old result alive.
    is_news = not torch.equal(feedback.counted, earlier.counted)
    until = seen + HOLDS_FOR_FRAMES if is_news else earlier.until_frame
    guard = replace(guard, feedback=replace(feedback, until_frame=until, overrules=clear))
    # A review brings a hundred labels one by one, and the journal holds only a few events.
    is_known = earlier.overrules and guard.doubtful == (better == "frozen")
    if clear and is_news and not is_known:
        reason = (
            f"Labels favour the {better} model: of the frames that only one got right, "
            f"adapted has {wins} and frozen {losses}."
        )
        guard = guard.with_event(
            "feedback", seen, reason, doubtful=better == "frozen", trying_since=seen
        )
    return replace(state, guard=guard) if state.settings.guard else state, better


def number_of(truth: Collection[int]) -> int:
    return min(truth) if len(truth) == 1 else key_of(str(sorted(truth)).encode())


def _count(feedback: Feedback, judgements: Iterable[Judgement]) -> Feedback:
    """Each frame counts once. Sent again with another label, it takes the place of the first."""
    counts = Counter({ADAPTED_ONLY: feedback.adapted_only, FROZEN_ONLY: feedback.frozen_only})
    counted = {key: (truth, outcome) for key, truth, outcome in feedback.counted.tolist()}
    for key, truth, outcome in judgements:
        if key in counted:
            if counted[key][0] == truth:
                continue
            counts[counted.pop(key)[1]] -= 1
        if outcome:
            counted[key] = truth, outcome
            counts[outcome] += 1
    rows = [(key, *values) for key, values in counted.items()][-KEPT_LABELS:]
    return replace(
        feedback,
        adapted_only=max(counts[ADAPTED_ONLY], 0),
        frozen_only=max(counts[FROZEN_ONLY], 0),
        counted=feedback.counted.new_tensor(rows).reshape(-1, 3),
    )


def _sign_test(wins: int, losses: int) -> float:
    """The chance of so few heads, or fewer, from a fair coin."""
    tosses, fewer = wins + losses, min(wins, losses)
    if tosses > 1000:
        return math.erfc((tosses - 2 * fewer) / math.sqrt(2 * tosses)) / 2
    return sum(math.comb(tosses, heads) for heads in range(fewer + 1)) / float(2**tosses)
