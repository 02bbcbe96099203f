"""Equations 1 and 2 of the paper, and the terms that its ablations and baselines add.

Logits are (frames, classes) or (frames, classes, height, width). Views run from the unmasked to
the most masked. Each loss is a mean over frames, and over pixels where there are any. Methods reach
these through their task, which may bring a cross-entropy of its own.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import torch
from torch import Tensor


def cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits)


def consistency_loss(
    views: Sequence[Tensor], cross_entropy: Callable[[Tensor, Tensor], Tensor] = cross_entropy
) -> Tensor:
    """Equation 1: each view should predict what every less masked view does."""
    terms = (cross_entropy(hard, easy.detach()).mean() for easy, hard in combinations(views, 2))
    return sum(terms, start=views[0].new_zeros(()))


def entropy_loss(views: Sequence[Tensor], entropy: Callable[[Tensor], Tensor] = entropy) -> Tensor:
    """Equation 2: every view, the unmasked one too, should be confident."""
    return torch.stack([entropy(view).mean() for view in views]).mean()


def ranking_loss(views: Sequence[Tensor], entropy: Callable[[Tensor], Tensor] = entropy) -> Tensor:
    """REM's hinge: no view should be less confident than a more masked one."""
    pairs = combinations(map(entropy, views), 2)
    terms = ((easy - hard.detach()).relu().mean() for easy, hard in pairs)
    return sum(terms, start=views[0].new_zeros(()))


def symmetric_cross_entropy(logits: Tensor, other: Tensor) -> Tensor:
    return (cross_entropy(logits, other) + cross_entropy(other, logits)) / 2
