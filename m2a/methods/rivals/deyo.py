"""DeYO (Lee et al., 2024): the entropy of sure frames whose answer rests on their shapes."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from m2a.losses import entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch, mean_over
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings

SURE_ENTROPY = 0.5  # of ln K
USUAL_ENTROPY = 0.4
LEAST_DROP = 0.2
TILES = 4  # along each side


class DeYO(Method):
    defaults: ClassVar[dict[str, Any]] = {"optimizer": "sgd"}

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        weights = tensors["weights"]
        logits = yield from batch.logits(weights)
        orders = torch.rand(len(logits), TILES**2, generator=batch.random).argsort(1)
        broken = yield from batch.logits(weights, rearranged(batch.frames, orders))
        if broken.ndim > 2:  # a segmenter's answers go back to where their pixels came from
            broken = rearranged(broken, orders.argsort(1))
        if not (weighting := weighting_of(logits, broken)).any():
            return tensors
        gradient, _ = yield from batch.weighted_gradient(
            weights, entropy, [batch.frames], weighting
        )
        return descend(tensors, gradient, batch.settings)

    def cost(self, settings: Settings) -> int:
        return 3


def weighting_of(logits: Tensor, broken: Tensor) -> Tensor:
    most_entropy, entropies = math.log(logits.shape[1]), entropy(logits)
    drop = (logits.softmax(1) - broken.softmax(1)).gather(1, logits.argmax(1, True)).squeeze(1)
    kept = (entropies < SURE_ENTROPY * most_entropy) & (drop > LEAST_DROP)
    return mean_over(kept) * ((USUAL_ENTROPY * most_entropy - entropies).exp() + drop.exp())


def rearranged(images: Tensor, orders: Tensor) -> Tensor:
    """Each image's tiles in its own order. An edge too narrow for a tile stays where it is."""
    tall, wide = (side // TILES for side in images.shape[2:])
    result = images.clone()

    def tile(number: int) -> tuple[slice, slice, slice]:
        top, left = number // TILES * tall, number % TILES * wide
        return slice(None), slice(top, top + tall), slice(left, left + wide)

    for image, new, order in zip(images, result, orders.tolist(), strict=True):
        for place, taken in enumerate(order):
            new[tile(place)] = image[tile(taken)]
    return result
