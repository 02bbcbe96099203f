"""Tent (Wang et al., 2021): minimise the entropy of the answers."""

from typing import Any, ClassVar

from m2a import optimizers
from m2a.methods.base import Method
from m2a.methods.batch import Batch, mean_over_all
from m2a.optimizers import Tensors
from m2a.runtime.passes import Work


class Tent(Method):
    defaults: ClassVar[dict[str, Any]] = {"layers": "all", "optimizer": "sgd"}

    def step(self, tensors: Tensors, batch: Batch[Any]) -> Work[Tensors]:
        model = batch.model
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"],
            model.task.entropy,
            [batch.frames],
            mean_over_all(model, len(batch.frames)),
        )
        return optimizers.step(tensors, gradient, batch.settings)
