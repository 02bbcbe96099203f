"""Signs of harm, from both models' logits on the same frames. Each raises doubt at 1.

Confidence is not one of them, since self-training raises it either way. Nor is a narrow spread of
classes by itself, since a camera may truly see only one.
"""

import math

from torch import Tensor

from m2a.state.guard import Evidence
from m2a.tasks.base import Task

MARGIN_LIMIT = 3.0
LEAST_DISAGREEMENT = 0.03  # under it, there is no harm to speak of
CONFIDENT = 0.5  # a mean confidence
COLLAPSE_LIMIT = 0.06
LEAST_COLLAPSE_WEIGHT = 0.2
COUNT_LIMIT = 1.5  # times the frozen model's boxes, either way
FEW_BOXES = 0.5  # are added to both counts, so that a nearly empty scene decides nothing
SHARES_WINDOW = 48  # frames
CONFIDENCE_WINDOW = 160
PRIOR_WINDOW = 24
LEAST_PRIOR = 0.02


def update_evidence(
    evidence: Evidence,
    task: Task,
    adapted: Tensor,
    frozen: Tensor,
    *,
    batch_norm: bool = False,
    one_view: bool = False,
) -> Evidence:
    frames = len(adapted)
    new, kept = 1 - (1 - 1 / SHARES_WINDOW) ** frames, (1 - 1 / CONFIDENCE_WINDOW) ** frames
    votes, confidence = task.learning.votes(frozen)
    disagreed = 1 - task.agreement(adapted, frozen).mean().item()
    gains = (task.learning.margins(adapted) - task.learning.margins(frozen)).clamp(-1.5, 1.5)
    gain = task.frame_mean(gains).sum().item()
    # Frames that share BatchNorm statistics aren't independent, so in the adapted model's favour a
    # batch counts as one observation.
    gain = min(gain, 1.0) if batch_norm else gain
    # A lost margin matters little where the frozen model is only guessing.
    at_stake = min(task.confidence(frozen).mean().item() / CONFIDENT, 1) ** 2
    return Evidence(
        adapted_shares=evidence.adapted_shares.lerp(task.learning.mean_probabilities(adapted), new),
        frozen_shares=evidence.frozen_shares.lerp(task.learning.mean_probabilities(frozen), new),
        frozen_votes=kept * evidence.frozen_votes + votes,
        frozen_confidence=kept * evidence.frozen_confidence + confidence,
        disagreement=evidence.disagreement + new * (disagreed - evidence.disagreement),
        # The cumulative sums are bounded, so that a long good period can't hide a bad turn.
        margin_lost=min(max(evidence.margin_lost - at_stake * gain, -MARGIN_LIMIT), MARGIN_LIMIT),
        margin_won=min(max(evidence.margin_won + gain, 0.0), MARGIN_LIMIT),
        adapted_count=_moving_count(evidence.adapted_count, task.object_counts(adapted), new),
        frozen_count=_moving_count(evidence.frozen_count, task.object_counts(frozen), new),
        likeliest_shares=_likeliest_shares(evidence.likeliest_shares, task, frozen),
        # One view has one answer, so in it a takeover is no more than a changed guess.
        at_stake=evidence.at_stake + new * ((at_stake if one_view else 1) - evidence.at_stake),
    )


def _likeliest_shares(shares: Tensor, task: Task, frozen: Tensor) -> Tensor:
    """A step of EM for the classes' prior (Saerens et al.). The frozen model's own shares include
    its mistakes, so they are too even for a camera that sees one class."""
    if not task.one_class_per_frame:
        return shares
    prior = shares.clamp(min=0) + LEAST_PRIOR / len(shares)
    found = task.learning.mean_probabilities(frozen + prior.log())
    return shares.lerp(found, 1 - (1 - 1 / PRIOR_WINDOW) ** len(frozen))


def _moving_count(average: float, counts: Tensor, weight: float) -> float:
    return average + weight * (counts.mean().item() - average)


def count_shift(evidence: Evidence) -> float:
    """How far a detector's boxes have multiplied or vanished, against the frozen model's."""
    ours, theirs = (max(n, 0) + FEW_BOXES for n in (evidence.adapted_count, evidence.frozen_count))
    return abs(math.log(ours / theirs, COUNT_LIMIT))


def margin_drop(evidence: Evidence) -> float:
    """How much less decisive between its two best classes the adapted model has been."""
    disagreeing = min(evidence.disagreement / LEAST_DISAGREEMENT, 1)
    return max(evidence.margin_lost, 0) / MARGIN_LIMIT * disagreeing


def class_collapse(evidence: Evidence) -> tuple[float, int]:
    """How far one class has taken over the others' answers, and which class.

    Only growth past the frozen model's share, the likeliest true one and an even one counts. It
    counts for more in a class that the frozen model answers without confidence, since a model puts
    there what it can't make out.
    """
    expected = evidence.frozen_shares.clamp(min=1 / len(evidence.frozen_shares))
    expected = expected.maximum(evidence.likeliest_shares)
    confidence = (evidence.frozen_confidence + 0.5) / (evidence.frozen_votes + 1)
    weight = (2 * (1 - confidence)).square().clamp(LEAST_COLLAPSE_WEIGHT, 1)
    growth, index = ((evidence.adapted_shares - expected) * weight).max(0)
    return max(growth.item(), 0) * evidence.at_stake / COLLAPSE_LIMIT, int(index)
