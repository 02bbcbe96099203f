"""Adam and SGD as functions from values to new values.

torch.optim updates in place, which would leave no earlier value to keep when an update is bad.
The arithmetic is torch.optim's.
"""

from functools import partial

import torch
from torch import Tensor

from m2a.base_settings import CoreSettings
from m2a.chunks import by_chunks

Tensors = dict[str, Tensor]
ADAM_EPSILON = 1e-8


def init_state(weights: Tensor, settings: CoreSettings) -> Tensors:
    """Weights with a fresh optimiser."""
    tensors = {"weights": weights, "momentum": torch.zeros_like(weights)}
    if settings.optimizer == "adam":
        tensors |= {"variance": torch.zeros_like(weights), "count": weights.new_zeros(())}
    return tensors


def step(tensors: Tensors, gradient: Tensor, settings: CoreSettings) -> Tensors:
    """One update of `tensors["weights"]`."""
    vectors = gradient, tensors["weights"], tensors["momentum"]
    if settings.optimizer == "sgd":
        return tensors | by_chunks(partial(_sgd, settings), *vectors)
    count = tensors["count"] + 1
    updated = by_chunks(partial(_adam, settings, count), *vectors, tensors["variance"])
    return tensors | updated | {"count": count}


def _sgd(settings: CoreSettings, gradient: Tensor, weights: Tensor, momentum: Tensor) -> Tensors:
    momentum = settings.beta1 * momentum + (gradient + settings.weight_decay * weights)
    return {"weights": weights - settings.learning_rate * momentum, "momentum": momentum}


def _adam(
    settings: CoreSettings,
    count: Tensor,
    gradient: Tensor,
    weights: Tensor,
    momentum: Tensor,
    variance: Tensor,
) -> Tensors:
    gradient = gradient + settings.weight_decay * weights
    momentum = momentum.lerp(gradient, 1 - settings.beta1)
    variance = variance.lerp(gradient.square(), 1 - settings.beta2)
    spread = (variance / (1 - settings.beta2**count)).sqrt() + ADAM_EPSILON
    direction = momentum / (1 - settings.beta1**count) / spread
    weights = weights - settings.learning_rate * direction
    return {"weights": weights, "momentum": momentum, "variance": variance}
