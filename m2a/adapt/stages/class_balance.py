"""Keeping a common class from teaching the model to forget the rare ones.

Learning from its own answers pulls doubtful frames toward whatever the stream sees most, and a
class that is seldom seen can't pull back. A stream in which no class is common is left as it is.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.averages import moving_weight
from m2a.base_settings import CoreSettings, switch
from m2a.frames import evenly_spaced
from m2a.models.backends.base import Output
from m2a.models.model import Model

WINDOW = 192  # frames
PRIOR_FRAMES = 16  # of no class, so that a few answers make none common
COMMON, DOMINANT = 0.15, 0.35  # shares of the answers
# Beside a dominant class
DECAY_PER_FRAME = 0.02 / 16
ANCHOR, SURE = 2.0, 0.5  # a loss's weight, and the confidence from which it holds


@dataclass(frozen=True)
class ClassBalance(Stage):
    name = "class_balance"
    Settings = switch(name, "learn less from a classifier's common classes")

    shares: Tensor  # of the recent answers, by class
    frames: int = 0

    @classmethod
    def start(cls, model: Model, settings: CoreSettings) -> Self:
        return cls(settings, model.task, torch.zeros(len(model.labels)))

    @property
    def is_on(self) -> bool:
        return self.task.one_class_per_frame and super().is_on

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        new = self.task.class_shares(output.logits)
        weight = moving_weight(len(output.logits), self.frames + PRIOR_FRAMES, WINDOW)
        frames = self.frames + len(output.logits)
        return output.logits, replace(self, shares=self.shares.lerp(new, weight), frames=frames)

    def thin(self, logits: Tensor) -> list[int]:
        """A common class keeps only as many frames as it would have at a share of `COMMON`."""
        classes = self.task.main_class(logits).tolist()
        rows = []
        for index, count in Counter(classes).items():
            own = [row for row, each in enumerate(classes) if each == index]
            kept = math.ceil(count * COMMON / max(float(self.shares[index]), COMMON))
            rows += [own[place] for place in evenly_spaced(kept, count)]
        return sorted(rows)

    def anchor(self, frozen: Tensor) -> Tensor | None:
        """Where the frozen model is sure of another class than the commonest, it stays so."""
        confidences, classes = self.task.probabilities(frozen).max(1)
        firmness = (
            ANCHOR * self._dominance * (confidences > SURE) * (classes != self.shares.argmax())
        )
        return firmness[:, None] * F.one_hot(classes, len(self.shares)) if firmness.any() else None

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        return weights.lerp(source, 1 - (1 - DECAY_PER_FRAME * self._dominance) ** frames)

    @property
    def _dominance(self) -> float:
        return float(np.interp(float(self.shares.max()), (COMMON, DOMINANT), (0, 1)))
