"""Pseudo-label (Lee, 2013): take the best class for the truth."""

from torch import Tensor

from m2a.methods.base import Method
from m2a.methods.batch import Batch, evenly
from m2a.methods.rivals.tent import Tent
from m2a.optimizers import Tensors, descend
from m2a.passes import Work


class PseudoLabel(Method):
    defaults = Tent.defaults

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"],
            _to_best_class,
            [batch.frames],
            evenly(batch.model, len(batch.frames)),
        )
        return descend(tensors, gradient, batch.settings)


def _to_best_class(logits: Tensor) -> Tensor:
    return -logits.log_softmax(1).amax(1)
