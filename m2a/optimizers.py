"""Adam and SGD as functions from values to new values.

torch.optim updates in place, which would leave no earlier value to keep when an update is bad.
The arithmetic is torch.optim's.
"""

import torch
from torch import Tensor

from m2a.base_settings import CoreSettings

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
    weights = tensors["weights"]
    gradient = gradient + settings.weight_decay * weights
    if settings.optimizer == "sgd":
        direction = settings.beta1 * tensors["momentum"] + gradient
        moments = {"momentum": direction}
    else:
        count = tensors["count"] + 1
        momentum = tensors["momentum"].lerp(gradient, 1 - settings.beta1)
        variance = tensors["variance"].lerp(gradient.square(), 1 - settings.beta2)
        spread = (variance / (1 - settings.beta2**count)).sqrt() + ADAM_EPSILON
        direction = momentum / (1 - settings.beta1**count) / spread
        moments = {"momentum": momentum, "variance": variance, "count": count}
    return tensors | moments | {"weights": weights - settings.learning_rate * direction}
