"""CoTTA (Wang et al., 2022): all weights follow a mean teacher, and a few return to the source."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from m2a.losses import symmetric_cross_entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch, evenly
from m2a.methods.rivals.augment import augmented
from m2a.models.model import Model
from m2a.monitor import confidence
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings

TEACHER_MOMENTUM = 0.999
AUGMENTATIONS = 32
RESTORED_SHARE = 0.001


class CoTTA(Method):
    defaults: ClassVar[dict[str, Any]] = {"optimizer": "sgd", "learning_rate": 0.01}
    segments = False
    trains_whole_model = True

    def start(self, model: Model, settings: Settings) -> Tensors:
        return super().start(model, settings) | {"teacher": model.whole_source}

    def weights(self, tensors: Tensors) -> Tensor:
        return tensors["teacher"]

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        model, teacher = batch.model, tensors["teacher"]
        targets = yield from _targets(teacher, batch)
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"],
            symmetric_cross_entropy,
            [batch.frames],
            evenly(model, len(targets)),
            targets,
        )
        tensors = descend(tensors, gradient, batch.settings)
        student = tensors["weights"]
        restored = torch.rand(len(student), generator=batch.random) < RESTORED_SHARE
        return tensors | {
            "teacher": student.lerp(teacher, TEACHER_MOMENTUM),
            "weights": torch.where(restored.to(student.device), model.whole_source, student),
        }

    def cost(self, settings: Settings) -> int:
        return 3 + AUGMENTATIONS


def sure_confidence(classes: int) -> float:
    """The authors' thresholds for CIFAR-10, CIFAR-100 and ImageNet."""
    return 0.92 if classes <= 10 else 0.72 if classes <= 100 else 0.1


def _targets(teacher: Tensor, batch: Batch) -> Work[Tensor]:
    source = yield from batch.logits(batch.model.source.values)
    if confidence(source).mean() >= sure_confidence(source.shape[1]):
        return (yield from batch.logits(teacher))
    total = torch.zeros_like(source)
    for _ in range(AUGMENTATIONS):
        total += yield from batch.logits(teacher, augmented(batch.frames, batch.random))
    return total / AUGMENTATIONS
