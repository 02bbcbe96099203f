"""SAR (Niu et al., 2023): the entropy of sure frames, lowered where its landscape is flat."""

import math
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from m2a.losses import entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch, mean_over
from m2a.models.model import Model
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings

SURE_ENTROPY = 0.4  # of ln K
RADIUS = 0.05
LOSS_MOMENTUM = 0.9
COLLAPSED_LOSS = 0.2


class SAR(Method):
    defaults: ClassVar[dict[str, Any]] = {"optimizer": "sgd"}

    def start(self, model: Model, settings: Settings) -> Tensors:
        return super().start(model, settings) | {"recent_loss": model.source.values.new_zeros(())}

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        weights, limit = tensors["weights"], SURE_ENTROPY * math.log(len(batch.model.labels))

        def entropy_if_sure(logits: Tensor) -> Tensor:
            return entropy(logits) * (entropy(logits) < limit)

        sure = entropy((yield from batch.logits(weights))) < limit
        if not sure.any():
            return tensors
        slope, _ = yield from batch.weighted_gradient(
            weights, entropy, [batch.frames], mean_over(sure)
        )
        uphill = weights + RADIUS * F.normalize(slope, dim=0)
        gradient, entropies = yield from batch.weighted_gradient(
            uphill, entropy_if_sure, [batch.frames], sure.float()
        )
        if not (still_sure := (sure * entropies).count_nonzero()):
            return tensors
        loss = batch.losses["total"] = batch.losses["total"] / still_sure
        recent = (
            loss.lerp(tensors["recent_loss"], LOSS_MOMENTUM) if tensors["recent_loss"] else loss
        )
        if recent < COLLAPSED_LOSS:
            return self.start(batch.model, batch.settings)
        return descend(tensors, gradient / still_sure, batch.settings) | {"recent_loss": recent}

    def cost(self, settings: Settings) -> int:
        return 4
