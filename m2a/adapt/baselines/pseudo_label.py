"""Pseudo-label (Lee, 2013): take the best class for the truth."""

from typing import Any

from m2a.adapt import optimizers
from m2a.adapt.baselines.gradients import mean_over_all, weighted_gradient
from m2a.adapt.baselines.tent import Tent
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.models.passes import Work


class PseudoLabel(Tent):
    """It has no published settings for this use, so it takes Tent's."""

    def step(self, tensors: Tensors, batch: Batch[Any]) -> Work[Tensors]:
        task, mean = batch.model.task, mean_over_all(batch.model, len(batch.frames))
        gradient, _ = yield from weighted_gradient(
            batch, tensors["weights"], task.learning.pseudo_label_loss, [batch.frames], mean
        )
        return optimizers.step(tensors, gradient, batch.settings)
