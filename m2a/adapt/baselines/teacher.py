"""What CoTTA's successors share with it: a mean teacher, its targets, and random restoring."""

from typing import Any

import torch
from torch import Tensor

from m2a.adapt.baselines.augment import augment
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import values_of
from m2a.adapt.batch import Batch
from m2a.adapt.chunks import by_chunks
from m2a.adapt.optimizers import Tensors
from m2a.models.model import Model
from m2a.models.parameters import Forward
from m2a.models.passes import Work


class MeanTeacher(Baseline):
    """A moving average of the trained weights answers, and gives the training target."""

    needs_classifier = True

    def start(self, model: Model, settings: Any) -> Tensors:
        tensors = super().start(model, settings)
        return tensors | {"teacher": tensors["weights"]}

    def weights(self, tensors: Tensors) -> Tensor:
        return tensors["teacher"]


def confidence_threshold(classes: int) -> float:
    """The authors' thresholds for CIFAR-10, CIFAR-100 and ImageNet."""
    return 0.92 if classes <= 10 else 0.72 if classes <= 100 else 0.1


def teacher_targets(teacher: Tensor, batch: Batch[Any], views: int) -> Work[Tensor]:
    """The teacher's logits. Where the frozen model is unsure, their mean over augmented views."""
    frozen = yield from batch.logits(None)
    threshold = confidence_threshold(len(batch.model.labels))
    if batch.model.task.confidence(frozen).mean() >= threshold:
        return (yield from batch.logits(teacher))
    total = torch.zeros_like(frozen)
    for _ in range(views):
        total += yield from batch.logits(teacher, augment(batch.frames, batch.random))
    return total / views


def augmented_values(
    weights: Tensor, forward: Forward, batch: Batch[Any], views: int
) -> Work[Tensor]:
    """(views, frames, …): what `forward` makes of that many augmented views of the batch."""
    found = []
    for _ in range(views):
        frames = augment(batch.frames, batch.random)
        found.append((yield from values_of(batch, weights, forward, frames)))
    return torch.stack(found)


def followed(teacher: Tensor, student: Tensor, momentum: float) -> Tensor:
    def follow(teacher: Tensor, student: Tensor) -> Tensors:
        return {"teacher": student.lerp(teacher, momentum)}

    return by_chunks(follow, teacher, student)["teacher"]


def restored(weights: Tensor, batch: Batch[Any], share: float) -> Tensor:
    """Each value goes back to the source with that probability."""

    def restore(weights: Tensor, source: Tensor) -> Tensors:
        chances = torch.rand(len(weights), generator=batch.random).to(weights.device)
        return {"weights": torch.where(chances < share, source, weights)}

    return by_chunks(restore, weights, batch.groups.source)["weights"] if share else weights
