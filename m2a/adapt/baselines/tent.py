"""Tent (Wang et al., 2021), and Pseudo-label (Lee, 2013), which differs only in its loss."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar

from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import mean_gradient
from m2a.adapt.baselines.published import toolkit_optimizer
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.models.model import Model
from m2a.models.passes import Work
from m2a.tasks.base import Learning


class Tent(Baseline):
    defaults: ClassVar = {"layers": "all", "optimizer": "sgd"}

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        return self.defaults | toolkit_optimizer(model, given)

    def loss(self, learning: Learning) -> Callable[[Tensor], Tensor]:
        return learning.entropy

    def step(self, tensors: Tensors, batch: Batch[Any]) -> Work[Tensors]:
        loss = self.loss(batch.model.task.learning)
        gradient = yield from mean_gradient(batch, tensors["weights"], loss, batch.frames)
        return optimizers.step(tensors, gradient, batch.settings)


class PseudoLabel(Tent):
    """It has no published settings for this use, so it takes Tent's."""

    def loss(self, learning: Learning) -> Callable[[Tensor], Tensor]:
        return learning.pseudo_label_loss
