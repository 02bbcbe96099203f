"""Adam, AdamW and SGD as functions from values to new values.

torch.optim updates in place, which would leave no earlier value to keep when an update is bad.
The arithmetic is torch.optim's.
"""

from dataclasses import replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

from m2a.adapt.chunks import by_chunks
from m2a.base_settings import CoreSettings

S = TypeVar("S", bound=CoreSettings)
Tensors = dict[str, Tensor]
ADAM_EPSILON = 1e-8
OPTIMIZER_STATE = frozenset({"momentum", "variance", "count"})


def init_state(weights: Tensor, settings: CoreSettings) -> Tensors:
    """Weights with a fresh optimiser."""
    tensors = {"weights": weights, "momentum": torch.zeros_like(weights)}
    if settings.optimizer != "sgd":
        tensors |= {"variance": torch.zeros_like(weights), "count": weights.new_zeros(())}
    return tensors


def with_scaled_rate(settings: S, frames: int) -> S:
    """The settings for a batch of that many frames."""
    if settings.rate_scaling == "none":
        return settings
    share = frames / 64 if settings.rate_scaling == "linear" else min(frames / 32, 1)
    return replace(settings, learning_rate=min(share * settings.learning_rate, 1))


def step(tensors: Tensors, gradient: Tensor, settings: CoreSettings) -> Tensors:
    """One update of `tensors["weights"]`."""
    vectors = gradient, tensors["weights"], tensors["momentum"]
    if settings.optimizer == "sgd":
        return tensors | by_chunks(partial(_sgd, settings), *vectors)
    count = tensors["count"] + 1
    updated = by_chunks(partial(_adam, settings, count), *vectors, tensors["variance"])
    return tensors | updated | {"count": count}


def _sgd(settings: CoreSettings, gradient: Tensor, weights: Tensor, momentum: Tensor) -> Tensors:
    gradient = gradient + settings.weight_decay * weights
    momentum = settings.beta1 * momentum + gradient
    direction = gradient + settings.beta1 * momentum if settings.nesterov else momentum
    return {"weights": weights - settings.learning_rate * direction, "momentum": momentum}


def _adam(
    settings: CoreSettings,
    count: Tensor,
    gradient: Tensor,
    weights: Tensor,
    momentum: Tensor,
    variance: Tensor,
) -> Tensors:
    if settings.optimizer == "adamw":
        weights = weights * (1 - settings.learning_rate * settings.weight_decay)
    else:
        gradient = gradient + settings.weight_decay * weights
    momentum = momentum.lerp(gradient, 1 - settings.beta1)
    variance = variance.lerp(gradient.square(), 1 - settings.beta2)
    spread = (variance / (1 - settings.beta2**count)).sqrt() + ADAM_EPSILON
    direction = momentum / (1 - settings.beta1**count) / spread
    weights = weights - settings.learning_rate * direction
    return {"weights": weights, "momentum": momentum, "variance": variance}
