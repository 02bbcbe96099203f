"""Mask to Adapt: algorithm 1 of the paper."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from m2a.losses import consistency_loss, entropy_loss, ranking_loss
from m2a.masks import Masker
from m2a.methods.base import Method
from m2a.methods.batch import Batch, Losses
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings


class M2A(Method):
    losses = ("consistency", "entropy", "ranking")
    masks = True

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        masker = Masker(batch.settings, batch.random, batch.model.token_size)
        gradient = yield from batch.gradient(
            tensors["weights"], masker.views, partial(objective, batch.settings)
        )
        return descend(tensors, gradient, batch.settings)

    def cost(self, settings: Settings) -> int:
        return 2 * settings.views


def objective(settings: Settings, views: Sequence[Tensor]) -> tuple[Tensor, Losses]:
    consistency, entropy, ranking = (
        consistency_loss(views),
        entropy_loss(views),
        ranking_loss(views),
    )
    total = (
        settings.consistency_weight * consistency
        + settings.entropy_weight * entropy
        + settings.ranking_weight * ranking
    )
    return total, {"consistency": consistency, "entropy": entropy, "ranking": ranking}
