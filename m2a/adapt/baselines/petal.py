"""PETAL (Brahma and Rai, 2023): CoTTA with a prior, and restoring where the gradient is least."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.gradients import mean_gradient
from m2a.adapt.baselines.published import by_data_set
from m2a.adapt.baselines.teacher import MeanTeacher, followed, teacher_targets
from m2a.adapt.batch import Batch
from m2a.adapt.chunks import by_chunks
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.passes import Work
from m2a.tasks.losses import cross_entropy, symmetric_cross_entropy

# The authors add this to each weight's variance over a warm-up. With no warm-up, it is all of it.
VARIANCE = 1e-6
MOST_SAMPLED = 1 << 18  # values behind the quantile, since sorting all would take seconds


@dataclass(frozen=True, kw_only=True)
class PETALSettings(CoreSettings):
    petal_teacher_momentum: float = setting(0.999, "the teacher's decay", ge=0, le=1)
    petal_augmentations: int = setting(32, "views behind an unsure target", ge=1, le=32)
    petal_prior_weight: float = setting(1e-9, "weight of the prior at the source", ge=0, le=1)
    petal_restored_share: float = setting(0.03, "weights reset in each step", ge=0, le=1)


class PETAL(MeanTeacher):
    Settings = PETALSettings
    trains_whole_model = True

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        imagenet = {"optimizer": "sgd", "learning_rate": 0.01}
        imagenet |= {"petal_prior_weight": 1e-11, "petal_restored_share": 0.003}
        return by_data_set(model, cifar10={}, cifar100={}, imagenet=imagenet)

    def step(self, tensors: Tensors, batch: Batch[PETALSettings]) -> Work[Tensors]:
        model, settings, source = batch.model, batch.settings, batch.groups.source
        weights, teacher = tensors["weights"], tensors["teacher"]
        targets = yield from teacher_targets(teacher, batch, settings.petal_augmentations)
        loss = by_data_set(
            model, cifar10=cross_entropy, cifar100=cross_entropy, imagenet=symmetric_cross_entropy
        )
        gradient = yield from mean_gradient(batch, weights, loss, batch.frames, targets)

        def with_prior(gradient: Tensor, weights: Tensor, source: Tensor) -> Tensors:
            return {"sum": gradient + settings.petal_prior_weight / VARIANCE * (weights - source)}

        gradient = by_chunks(with_prior, gradient, weights, source)["sum"]
        tensors = optimizers.step(tensors, gradient, settings)
        teacher = followed(teacher, tensors["weights"], settings.petal_teacher_momentum)
        least = _quantile_of_size(gradient, batch)

        def restore(weights: Tensor, gradient: Tensor, source: Tensor) -> Tensors:
            return {"weights": torch.where(gradient.abs() < least, source, weights)}

        restored = by_chunks(restore, tensors["weights"], gradient, source)
        return tensors | restored | {"teacher": teacher}

    def cost(self, settings: PETALSettings) -> int:
        return 3 + settings.petal_augmentations


def _quantile_of_size(gradient: Tensor, batch: Batch[PETALSettings]) -> Tensor:
    if len(gradient) > MOST_SAMPLED:
        gradient = gradient[torch.randint(len(gradient), [MOST_SAMPLED], generator=batch.random)]
    return gradient.abs().quantile(batch.settings.petal_restored_share)
