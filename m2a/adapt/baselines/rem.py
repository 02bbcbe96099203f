"""REM (Han et al., 2025): drop the most attended tokens, and rank the views' entropies."""

from typing import ClassVar

from m2a.adapt.baselines.base import Baseline
from m2a.adapt.batch import Batch
from m2a.adapt.m2a import M2A, M2ASettings


class REM(M2A, Baseline):
    defaults: ClassVar = {"entropy_weight": 0.0, "ranking_weight": 1.0}
    needs_vit = True
    masks = False  # so it has no cheap step, which its paper lacks

    def drops_tokens(self, batch: Batch[M2ASettings]) -> bool:
        return True
