"""CoTTA (Wang et al., 2022): all weights follow a mean teacher, and a few return to the source."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from m2a import optimizers
from m2a.base_settings import CoreSettings, setting
from m2a.chunks import by_chunks
from m2a.losses import symmetric_cross_entropy
from m2a.methods.base import Method
from m2a.methods.baselines.augment import augment
from m2a.methods.batch import Batch, mean_over_all
from m2a.models.model import Model
from m2a.optimizers import Tensors
from m2a.runtime.passes import Work


@dataclass(frozen=True, kw_only=True)
class CoTTASettings(CoreSettings):
    cotta_teacher_momentum: float = setting(0.999, "the teacher's decay", ge=0, le=1)
    cotta_augmentations: int = setting(32, "views behind an unsure target", ge=1, le=32)
    cotta_restored_share: float = setting(0.001, "weights reset in each step", ge=0, le=1)


class CoTTA(Method):
    Settings = CoTTASettings
    defaults: ClassVar = {"optimizer": "sgd", "learning_rate": 0.01}
    needs_classifier = True
    trains_whole_model = True

    def start(self, model: Model, settings: CoTTASettings) -> Tensors:
        tensors = super().start(model, settings)
        return tensors | {"teacher": tensors["weights"]}

    def weights(self, tensors: Tensors) -> Tensor:
        return tensors["teacher"]

    def step(self, tensors: Tensors, batch: Batch[CoTTASettings]) -> Work[Tensors]:
        model, settings, teacher = batch.model, batch.settings, tensors["teacher"]
        targets = yield from _targets(teacher, batch)
        mean = mean_over_all(model, len(targets))
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"], symmetric_cross_entropy, [batch.frames], mean, targets
        )
        tensors = optimizers.step(tensors, gradient, settings)

        def follow_and_restore(student: Tensor, teacher: Tensor, source: Tensor) -> Tensors:
            chances = torch.rand(len(student), generator=batch.random).to(student.device)
            return {
                "teacher": student.lerp(teacher, settings.cotta_teacher_momentum),
                "weights": torch.where(chances < settings.cotta_restored_share, source, student),
            }

        vectors = tensors["weights"], teacher, batch.groups.source
        return tensors | by_chunks(follow_and_restore, *vectors)

    def cost(self, settings: CoTTASettings) -> int:
        return 3 + settings.cotta_augmentations


def confidence_threshold(classes: int) -> float:
    """The authors' thresholds for CIFAR-10, CIFAR-100 and ImageNet."""
    return 0.92 if classes <= 10 else 0.72 if classes <= 100 else 0.1


def _targets(teacher: Tensor, batch: Batch[CoTTASettings]) -> Work[Tensor]:
    frozen = yield from batch.logits(None)
    if batch.model.task.confidence(frozen).mean() >= confidence_threshold(len(batch.model.labels)):
        return (yield from batch.logits(teacher))
    total = torch.zeros_like(frozen)
    for _ in range(batch.settings.cotta_augmentations):
        total += yield from batch.logits(teacher, augment(batch.frames, batch.random))
    return total / batch.settings.cotta_augmentations
