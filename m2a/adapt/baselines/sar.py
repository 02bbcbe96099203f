"""SAR (Niu et al., 2023): sharpness-aware entropy minimisation on confident frames."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import mean_over, weighted_gradient
from m2a.adapt.baselines.published import rate_by_batch
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.passes import Work

LOSS_MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class SARSettings(CoreSettings):
    sar_entropy_margin: float = setting(0.4, "entropy limit, as a share of ln K", ge=0, le=1)
    sar_radius: float = setting(0.05, "distance of the sharpness-aware step uphill", ge=0, le=10)
    sar_reset_loss: float = setting(0.2, "mean loss under which the weights are reset", ge=0, le=10)


class SAR(Baseline):
    Settings = SARSettings
    defaults: ClassVar = {"optimizer": "sgd"}

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        return self.defaults | rate_by_batch(model)

    def start(self, model: Model, settings: SARSettings) -> Tensors:
        return super().start(model, settings) | {
            "recent_loss": torch.zeros((), device=model.device)
        }

    def step(self, tensors: Tensors, batch: Batch[SARSettings]) -> Work[Tensors]:
        weights, settings = tensors["weights"], batch.settings
        entropy = batch.model.task.learning.entropy
        limit = settings.sar_entropy_margin * math.log(len(batch.model.labels))

        def entropy_if_confident(logits: Tensor) -> Tensor:
            return entropy(logits) * (entropy(logits) < limit)

        kept = entropy((yield from batch.logits(weights))) < limit
        if not kept.any():
            return tensors
        slope, _ = yield from weighted_gradient(
            batch, weights, entropy, [batch.frames], mean_over(kept)
        )
        uphill = weights + settings.sar_radius * F.normalize(slope, dim=0)
        gradient, entropies = yield from weighted_gradient(
            batch, uphill, entropy_if_confident, [batch.frames], kept.float()
        )
        if not (still_kept := (kept * entropies).count_nonzero()):
            return tensors
        loss = batch.losses["total"] = batch.losses["total"] / still_kept
        recent = (
            loss.lerp(tensors["recent_loss"], LOSS_MOMENTUM) if tensors["recent_loss"] else loss
        )
        if recent < settings.sar_reset_loss:
            return self.reset(batch)
        return optimizers.step(tensors, gradient / still_kept, settings) | {"recent_loss": recent}

    def cost(self, settings: SARSettings) -> int:
        return 4
