"""Keeping a common class from teaching the model to forget the rare ones.

Learning from its own answers pulls doubtful frames toward whatever the stream sees most, and a
class that is seldom seen can't pull back. A stream in which no class is common is left as it is.
Where the frozen model too sees little but one class, its other answers are mostly mistakes, so that
stream is held less.
"""

import math
from collections import Counter
from dataclasses import dataclass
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
from m2a.values import replace

WINDOW = 192  # frames
PRIOR_FRAMES = 16  # of no class, so that a few answers make none common

# Each row follows the first, which is the commonest class's share of the answers.
COMMONEST = 0.15, 0.35, 0.5, 0.65
KEPT_SHARE = 0.15, 0.15, 0.15, 1  # a class is learned from as if it had no more
ANCHOR = 0, 2, 2, 1.5  # a loss's weight
SURE = 0.5, 0.5, 0.5, 0.9  # the confidence from which it holds
DECAY = 0, 0.02, 0.02, 0.02  # toward the source, in 16 frames


@dataclass(frozen=True)
class ClassBalance(Stage):
    name = "class_balance"
    Settings = switch(name, "learn less from a classifier's common classes")

    shares: Tensor  # of the recent answers, by class
    frozen_shares: Tensor
    frames: int = 0
    frozen_frames: int = 0

    @classmethod
    def start(cls, model: Model, settings: CoreSettings) -> Self:
        return cls(settings, model.task, *torch.zeros(2, len(model.labels)))

    @property
    def is_on(self) -> bool:
        return self.task.one_class_per_frame and super().is_on

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        shares, frames = self._counted(self.shares, self.frames, output.logits)
        return output.logits, replace(self, shares=shares, frames=frames)

    def compare(self, frozen: Tensor) -> Self:
        shares, frames = self._counted(self.frozen_shares, self.frozen_frames, frozen)
        return replace(self, frozen_shares=shares, frozen_frames=frames)

    def with_learning_of(self, learned: Self) -> Self:
        return replace(
            self, frozen_shares=learned.frozen_shares, frozen_frames=learned.frozen_frames
        )

    def thin(self, logits: Tensor) -> list[int]:
        classes, most = self.task.main_class(logits).tolist(), self._now(KEPT_SHARE)
        rows = []
        for index, count in Counter(classes).items():
            own = [row for row, each in enumerate(classes) if each == index]
            kept = math.ceil(count * most / max(float(self.shares[index]), most))
            rows += [own[place] for place in evenly_spaced(kept, count)]
        return sorted(rows)

    def anchor(self, frozen: Tensor) -> Tensor | None:
        """Where the frozen model is sure of another class than the commonest, it stays so."""
        confidences, classes = self.task.probabilities(frozen).max(1)
        is_held = (confidences > self._now(SURE)) & (classes != self.shares.argmax())
        firmness = self._now(ANCHOR) * is_held
        return firmness[:, None] * F.one_hot(classes, len(self.shares)) if firmness.any() else None

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        return weights.lerp(source, 1 - (1 - self._now(DECAY) / 16) ** frames)

    def _counted(self, shares: Tensor, frames: int, logits: Tensor) -> tuple[Tensor, int]:
        weight = moving_weight(len(logits), frames + PRIOR_FRAMES, WINDOW)
        return shares.lerp(self.task.class_shares(logits), weight), frames + len(logits)

    def _now(self, row: tuple[float, ...]) -> float:
        """A takeover must not loosen the hold on itself, so only the frozen model can."""
        share, commonest = self.shares.max(0)
        most = max(float(self.frozen_shares[commonest]), COMMONEST[2])
        return float(np.interp(min(float(share), most), COMMONEST, row))
