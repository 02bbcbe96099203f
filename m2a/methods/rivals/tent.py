"""Tent (Wang et al., 2021): minimise the entropy of the answers."""

from typing import Any, ClassVar

from m2a.losses import entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch, evenly
from m2a.optimizers import Tensors, descend
from m2a.passes import Work


class Tent(Method):
    defaults: ClassVar[dict[str, Any]] = {"layers": "all", "optimizer": "sgd"}

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"], entropy, [batch.frames], evenly(batch.model, len(batch.frames))
        )
        return descend(tensors, gradient, batch.settings)
