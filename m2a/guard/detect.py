"""Two signs of harm, from the adapted and the frozen model's logits on the same frames.

Confidence is not one of them, since self-training raises it either way. Nor is the spread of
classes alone, since a camera may truly see one.
"""

import torch
from torch import Tensor

from m2a.guard.state import Evidence
from m2a.monitor import per_frame

MARGIN_LIMIT = 3.0
LEAST_DISAGREEMENT = 0.03  # under it, there is no harm to speak of
SURE = 0.5  # a mean confidence
TAKEOVER_LIMIT = 0.06
LEAST_TAKEOVER_WEIGHT = 0.2
SHARES_WINDOW = 48  # frames
CONFIDENCE_WINDOW = 160


def weigh(
    evidence: Evidence, adapted: Tensor, frozen: Tensor, *, coupled: bool = False
) -> Evidence:
    """`coupled` frames shared BatchNorm's statistics, so a lucky batch wins only as one frame."""
    frames, classes = adapted.shape[:2]
    new, kept = 1 - (1 - 1 / SHARES_WINDOW) ** frames, (1 - 1 / CONFIDENCE_WINDOW) ** frames
    confidences, votes = (values.flatten() for values in frozen.softmax(1).max(1))
    per_vote = frames / len(votes)  # a frame counts once, however many pixels it has
    disagreed = (adapted.argmax(1) != frozen.argmax(1)).float().mean().item()
    gain = per_frame((_margins(adapted) - _margins(frozen)).clamp(-1.5, 1.5)).sum().item()
    gain = min(gain, 1.0) if coupled else gain
    # Lost margin is no loss where the frozen model is guessing.
    at_stake = min(confidences.mean().item() / SURE, 1) ** 2
    return Evidence(
        adapted_shares=evidence.adapted_shares.lerp(_shares(adapted), new),
        frozen_shares=evidence.frozen_shares.lerp(_shares(frozen), new),
        frozen_votes=kept * evidence.frozen_votes + per_vote * votes.bincount(minlength=classes),
        frozen_confidence=kept * evidence.frozen_confidence
        + per_vote * votes.bincount(confidences, minlength=classes),
        disagreement=evidence.disagreement + new * (disagreed - evidence.disagreement),
        # Cumulative sums with a floor, so that good times long past can't hide a bad turn.
        margin_lost=min(max(evidence.margin_lost - at_stake * gain, -MARGIN_LIMIT), MARGIN_LIMIT),
        margin_won=min(max(evidence.margin_won + gain, 0.0), MARGIN_LIMIT),
    )


def hesitation(evidence: Evidence) -> float:
    """From 1 on, adapting has pushed the borders between classes into the frames."""
    return (
        max(evidence.margin_lost, 0)
        / MARGIN_LIMIT
        * min(evidence.disagreement / LEAST_DISAGREEMENT, 1)
    )


def takeover(evidence: Evidence, murky: bool) -> tuple[float, int]:
    """From 1 on, this class is swallowing the others' frames.

    Growth counts past the frozen model's share and past an even one. It counts for more in a class
    that the frozen model answers unsurely, which is where it puts what it can't make out. In
    murky frames it is unsure of all, and its shares are a poor yardstick, so growth counts least.
    """
    usual = evidence.frozen_shares.clamp(min=1 / len(evidence.frozen_shares))
    sureness = (evidence.frozen_confidence + 0.5) / (evidence.frozen_votes + 1)
    weight = (
        (2 * (1 - sureness))
        .square()
        .clamp(LEAST_TAKEOVER_WEIGHT, LEAST_TAKEOVER_WEIGHT if murky else 1)
    )
    growth, index = ((evidence.adapted_shares - usual) * weight).max(0)
    return max(growth.item(), 0) / TAKEOVER_LIMIT, int(index)


def _margins(logits: Tensor) -> Tensor:
    """The best class's lead over the next, on a scale that sharpening alone doesn't change."""
    best = logits.topk(2, dim=1).values
    scale = (logits - logits.mean(1, keepdim=True)).square().mean().sqrt()
    return (best[:, 0] - best[:, 1]) / scale.clamp(min=torch.finfo().eps)


def _shares(logits: Tensor) -> Tensor:
    return logits.softmax(1).transpose(0, 1).flatten(1).mean(1)
