"""Scoring and training a multi-label classifier against the true tags."""

import torch.nn.functional as F
from torch import Tensor

from m2a.tasks.classification import Classification


class TagScoring(Classification):
    def supervised_loss(self, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """`targets` has a 0 or a 1 for each class."""
        return F.binary_cross_entropy_with_logits(logits, targets.float()), (logits >= 0).long()
