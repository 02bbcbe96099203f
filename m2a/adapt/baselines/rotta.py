"""RoTTA (Yuan et al., 2023): a mean teacher, trained from a memory that is balanced by class."""

import math
from collections import Counter
from dataclasses import astuple, dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.augment import augment
from m2a.adapt.baselines.gradients import weighted_gradient
from m2a.adapt.baselines.published import TASK
from m2a.adapt.baselines.teacher import MeanTeacher
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.media.resizing import resized
from m2a.models.model import Model
from m2a.models.passes import Work

CAPACITY = 64  # frames in the memory, and frames between two updates


@dataclass(frozen=True)
class MemoryItem:
    """What the memory knows of one frame."""

    label: float
    uncertainty: float  # entropy, from 0 to 1
    age: float = 0  # in frames; 0 marks a free slot

    @property
    def staleness(self) -> float:
        sigmoid_of_age = (1 + math.tanh(self.age / CAPACITY / 2)) / 2
        return sigmoid_of_age + self.uncertainty


@dataclass(frozen=True, kw_only=True)
class RoTTASettings(CoreSettings):
    rotta_teacher_momentum: float = setting(0.999, "the teacher's decay", ge=0, le=1)


class RoTTA(MeanTeacher):
    Settings = RoTTASettings
    defaults: ClassVar = {"layers": "all"}

    def start(self, model: Model, settings: RoTTASettings) -> Tensors:
        return super().start(model, settings) | {
            "frames": torch.zeros(CAPACITY, 3, *model.preprocessing.size, dtype=torch.uint8),
            "notes": torch.zeros(CAPACITY, 3),
            "arrivals": torch.zeros(()),  # since the last update
        }

    def without_frames(self, tensors: Tensors) -> Tensors:
        return tensors | {name: torch.zeros_like(tensors[name]) for name in ("frames", "notes")}

    def step(self, tensors: Tensors, batch: Batch[RoTTASettings]) -> Work[Tensors]:
        logits = (yield from batch.logits(tensors["teacher"])).cpu()
        classes, frames = logits.shape[1], tensors["frames"].clone()
        items = [MemoryItem(*row) for row in tensors["notes"].tolist()]
        uncertainties = (TASK.learning.entropy(logits) / math.log(classes)).tolist()
        arrivals = int(tensors["arrivals"]) % CAPACITY
        labels = TASK.classes(logits).tolist()
        arrived = resized(batch.frames, frames.shape[2:])  # some models keep each frame's aspect
        for frame, label, uncertainty in zip(arrived, labels, uncertainties, strict=True):
            slot = slot_for(new := MemoryItem(label, uncertainty), items, classes)
            if slot is not None:
                frames[slot], items[slot] = frame, new
            items = [replace(n, age=n.age + 1) if n.age or n is new else n for n in items]
            if not (arrivals := (arrivals + 1) % CAPACITY):
                tensors = yield from _update(tensors, batch, frames, items)
        return tensors | {
            "frames": frames,
            "notes": torch.tensor([astuple(item) for item in items], dtype=torch.float),
            "arrivals": torch.tensor(float(arrivals)),
        }

    def cost(self, settings: RoTTASettings) -> int:
        return 3

    def step_rows(self, settings: RoTTASettings, frames: int) -> int:
        return CAPACITY


def slot_for(new: MemoryItem, items: list[MemoryItem], classes: int) -> int | None:
    """A free slot, or that of a staler frame of its own class or of the largest ones."""
    held = {slot: item for slot, item in enumerate(items) if item.age}
    counts = Counter(item.label for item in held.values())
    if counts[new.label] >= CAPACITY / classes:
        crowded = {new.label}
    elif len(held) < len(items):
        return next(slot for slot in range(len(items)) if slot not in held)
    else:
        crowded = {label for label, count in counts.items() if count == max(counts.values())}
    stalest = max((p for p in held if held[p].label in crowded), key=lambda p: held[p].staleness)
    return stalest if held[stalest].staleness > new.staleness else None


def _update(
    tensors: Tensors, batch: Batch[RoTTASettings], frames: Tensor, items: list[MemoryItem]
) -> Work[Tensors]:
    ages = torch.tensor([item.age for item in items])
    frames, ages, teacher = frames[ages != 0], ages[ages != 0], tensors["teacher"]
    targets = yield from batch.logits(teacher, frames)
    timeliness = (-ages / CAPACITY).sigmoid().to(teacher.device) / len(ages)
    loss, views = TASK.learning.cross_entropy, [augment(frames, batch.random)]
    gradient, _ = yield from weighted_gradient(
        batch, tensors["weights"], loss, views, timeliness, targets
    )
    tensors = optimizers.step(tensors, gradient, batch.settings)
    momentum = batch.settings.rotta_teacher_momentum
    return tensors | {"teacher": tensors["weights"].lerp(teacher, momentum)}
