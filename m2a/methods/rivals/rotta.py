"""RoTTA (Yuan et al., 2023): a mean teacher, trained from a memory that is balanced by class."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from m2a.losses import cross_entropy, entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch
from m2a.methods.rivals.augment import augmented
from m2a.models.model import Model
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings

CAPACITY = 64  # frames in the memory, and frames between two updates
TEACHER_MOMENTUM = 0.999


@dataclass(frozen=True)
class Note:
    """What the memory knows of one frame."""

    label: float
    doubt: float  # entropy, from 0 to 1
    age: float = 0  # in frames; 0 marks a free place

    @property
    def staleness(self) -> float:
        return (1 + math.tanh(self.age / CAPACITY / 2)) / 2 + self.doubt  # the sigmoid of its age


class RoTTA(Method):
    defaults: ClassVar[dict[str, Any]] = {"layers": "all"}
    segments = False

    def start(self, model: Model, settings: Settings) -> Tensors:
        tensors = super().start(model, settings)
        return tensors | {
            "teacher": tensors["weights"],
            "frames": torch.zeros(CAPACITY, 3, *model.preprocessing.size, dtype=torch.uint8),
            "notes": torch.zeros(CAPACITY, 3),
            "arrivals": torch.zeros(()),  # since the last update
        }

    def weights(self, tensors: Tensors) -> Tensor:
        return tensors["teacher"]

    def without_frames(self, tensors: Tensors) -> Tensors:
        return tensors | {name: torch.zeros_like(tensors[name]) for name in ("frames", "notes")}

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        logits = (yield from batch.logits(tensors["teacher"])).cpu()
        classes, frames = logits.shape[1], tensors["frames"].clone()
        notes = [Note(*row) for row in tensors["notes"].tolist()]
        doubts = (entropy(logits) / math.log(classes)).tolist()
        arrivals = int(tensors["arrivals"]) % CAPACITY
        for frame, label, doubt in zip(
            batch.frames, logits.argmax(1).tolist(), doubts, strict=True
        ):
            place = place_for(new := Note(label, doubt), notes, classes)
            if place is not None:
                frames[place], notes[place] = frame, new
            notes = [replace(n, age=n.age + 1) if n.age or n is new else n for n in notes]
            if not (arrivals := (arrivals + 1) % CAPACITY):
                tensors = yield from _update(tensors, batch, frames, notes)
        return tensors | {
            "frames": frames,
            "notes": torch.tensor([[n.label, n.doubt, n.age] for n in notes], dtype=torch.float),
            "arrivals": torch.tensor(float(arrivals)),
        }

    def cost(self, settings: Settings) -> int:
        return 3


def place_for(new: Note, notes: list[Note], classes: int) -> int | None:
    """A free place, or that of a staler frame of its own class or of the largest ones."""
    held = {place: note for place, note in enumerate(notes) if note.age}
    counts = Counter(note.label for note in held.values())
    if counts[new.label] >= CAPACITY / classes:
        crowded = {new.label}
    elif len(held) < len(notes):
        return next(place for place in range(len(notes)) if place not in held)
    else:
        crowded = {label for label, count in counts.items() if count == max(counts.values())}
    stalest = max((p for p in held if held[p].label in crowded), key=lambda p: held[p].staleness)
    return stalest if held[stalest].staleness > new.staleness else None


def _update(tensors: Tensors, batch: Batch, frames: Tensor, notes: list[Note]) -> Work[Tensors]:
    ages = torch.tensor([note.age for note in notes])
    frames, ages, teacher = frames[ages != 0], ages[ages != 0], tensors["teacher"]
    targets = yield from batch.logits(teacher, frames)
    timeliness = (-ages / CAPACITY).sigmoid().to(teacher.device) / len(ages)
    gradient, _ = yield from batch.weighted_gradient(
        tensors["weights"], cross_entropy, [augmented(frames, batch.random)], timeliness, targets
    )
    tensors = descend(tensors, gradient, batch.settings)
    return tensors | {"teacher": tensors["weights"].lerp(teacher, TEACHER_MOMENTUM)}
