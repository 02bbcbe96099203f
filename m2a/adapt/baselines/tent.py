"""Tent (Wang et al., 2021): minimise the entropy of the answers."""

from collections.abc import Collection
from typing import Any, ClassVar

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import mean_over_all, weighted_gradient
from m2a.adapt.baselines.published import toolkit_optimizer
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.models.model import Model
from m2a.models.passes import Work


class Tent(Baseline):
    defaults: ClassVar = {"layers": "all", "optimizer": "sgd"}

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        return self.defaults | toolkit_optimizer(model, given)

    def step(self, tensors: Tensors, batch: Batch[Any]) -> Work[Tensors]:
        entropy, mean = (
            batch.model.task.learning.entropy,
            mean_over_all(batch.model, len(batch.frames)),
        )
        gradient, _ = yield from weighted_gradient(
            batch, tensors["weights"], entropy, [batch.frames], mean
        )
        return optimizers.step(tensors, gradient, batch.settings)
