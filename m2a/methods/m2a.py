"""Mask to Adapt: algorithm 1 of the paper."""

from collections.abc import Sequence

from torch import Tensor

from m2a.losses import consistency_loss, entropy_loss
from m2a.masks import Masker
from m2a.methods.base import Batch, Losses, Method
from m2a.optimizers import Tensors, descend
from m2a.passes import Work


class M2A(Method):
    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        settings = batch.settings
        masker = Masker(settings, batch.random, batch.model.token_size)

        def loss(views: Sequence[Tensor]) -> tuple[Tensor, Losses]:
            consistency, entropy = consistency_loss(views), entropy_loss(views)
            total = settings.consistency_weight * consistency + settings.entropy_weight * entropy
            return total, {"consistency": consistency, "entropy": entropy}

        gradient = yield from batch.gradient(tensors["weights"], masker.views, loss)
        return descend(tensors, gradient, settings)
