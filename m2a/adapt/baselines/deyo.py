"""DeYO (Lee et al., 2024): the entropy of confident frames whose answer rests on their shapes."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import mean_over, weighted_gradient
from m2a.adapt.baselines.published import rate_by_batch
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.errors import SettingsError
from m2a.models.model import Model
from m2a.models.passes import Work
from m2a.tasks.base import Task

USUAL_ENTROPY = 0.4  # of the most possible; a frame with less weighs more
TILES = 4  # along each side


@dataclass(frozen=True, kw_only=True)
class DeYOSettings(CoreSettings):
    deyo_entropy_margin: float = setting(0.5, "entropy limit, as a share of ln K", ge=0, le=1)
    deyo_least_drop: float = setting(0.2, "confidence that shuffling must cost", ge=0, le=1)


class DeYO(Baseline):
    Settings = DeYOSettings
    defaults: ClassVar = {"optimizer": "sgd"}

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        return self.defaults | rate_by_batch(model)

    def check(self, name: str, model: Model) -> None:
        super().check(name, model)
        if model.task.counted:
            raise SettingsError(
                f"method deyo shuffles tiles, which would cut the objects of {model.task.name}"
            )

    def step(self, tensors: Tensors, batch: Batch[DeYOSettings]) -> Work[Tensors]:
        weights, task = tensors["weights"], batch.model.task
        logits = yield from batch.logits(weights)
        orders = torch.rand(len(logits), TILES**2, generator=batch.random).argsort(1)
        shuffled = yield from batch.logits(weights, shuffle_tiles(batch.frames, orders))
        if not task.one_class_per_frame:  # each pixel's answer goes back to where it came from
            shuffled = shuffle_tiles(shuffled, orders.argsort(1))
        if not (weighting := frame_weights(task, logits, shuffled, batch.settings)).any():
            return tensors
        gradient, _ = yield from weighted_gradient(
            batch, weights, task.learning.entropy, [batch.frames], weighting
        )
        return optimizers.step(tensors, gradient, batch.settings)

    def cost(self, settings: DeYOSettings) -> int:
        return 3


def frame_weights(task: Task, logits: Tensor, shuffled: Tensor, settings: DeYOSettings) -> Tensor:
    most_entropy, entropies = math.log(logits.shape[1]), task.learning.entropy(logits)
    drops = task.probabilities(logits) - task.probabilities(shuffled)
    drop = drops.gather(1, task.classes(logits).unsqueeze(1)).squeeze(1)
    confident = entropies < settings.deyo_entropy_margin * most_entropy
    kept = confident & (drop > settings.deyo_least_drop)
    return mean_over(kept) * ((USUAL_ENTROPY * most_entropy - entropies).exp() + drop.exp())


def shuffle_tiles(images: Tensor, orders: Tensor) -> Tensor:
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
