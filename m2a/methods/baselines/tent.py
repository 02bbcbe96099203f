"""Tent (Wang et al., 2021): minimise the entropy of the answers."""

from typing import Any, ClassVar

from m2a import optimizers
from m2a.methods.base import Method
from m2a.methods.batch import Batch, mean_over_all
from m2a.optimizers import Tensors
from m2a.runtime.passes import Work


class Tent(Method):
    defaults: ClassVar = {"layers": "all", "optimizer": "sgd"}

    def step(self, tensors: Tensors, batch: Batch[Any]) -> Work[Tensors]:
        entropy, mean = batch.model.task.entropy, mean_over_all(batch.model, len(batch.frames))
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"], entropy, [batch.frames], mean
        )
        return optimizers.step(tensors, gradient, batch.settings)
