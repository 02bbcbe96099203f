"""Letting a classifier's neighbouring frames vote on each answer.

The classes are modelled as a Markov chain that tends to stay where it is. How strongly is estimated
from the answers' own autocorrelation, so unrelated images are each answered alone.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.averages import moving_weight
from m2a.base_settings import CoreSettings, switch
from m2a.models.backends.base import Output
from m2a.models.model import Model

WINDOW = 160  # frames
LEAST_CORRELATION = 0.1  # past two standard errors
MOST_STAYING = 0.95
VOTE_WEIGHT = 1 / 2  # neighbours share their mistakes, so their votes aren't independent


@dataclass(frozen=True)
class TemporalSmoothing(Stage):
    name = "temporal_smoothing"
    Settings = switch(name, "let a classifier's neighbouring frames vote")
    restarts_with_guard = False  # it describes the camera, whatever the guard does

    mean: Tensor  # of the answers' probabilities
    last: Tensor  # the last answer's
    belief: Tensor  # in the last frame's class, given all frames before it
    lagged_product: float = 0.0  # the mean dot product of an answer with the one before
    own_product: float = 0.0  # and with itself
    frames: int = 0

    @classmethod
    def start(cls, model: Model, settings: CoreSettings) -> Self:
        return cls(settings, model.task, *torch.zeros(3, len(model.labels)))

    @property
    def is_on(self) -> bool:
        return self.task.one_class_per_frame and super().is_on

    @property
    def stay_probability(self) -> float:
        """The chance that a frame carries on the last one's class."""
        by_chance = float(np.square(self.mean.numpy()).sum())
        correlation = (self.lagged_product - by_chance) / max(self.own_product - by_chance, 1e-3)
        if correlation < LEAST_CORRELATION + 2 / math.sqrt(min(self.frames, WINDOW) or 1):
            return 0.0
        # The model's mistakes hide much of the classes' own correlation.
        return min(math.sqrt(correlation), MOST_STAYING)

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        """Earlier frames vote, and so do the later ones of the same batch."""
        logits, answers = output.logits, self.task.probabilities(output.logits).numpy()
        belief = answers[-1]
        if stay := self.stay_probability:
            earlier, belief = _votes(answers, self.belief.numpy().clip(min=0), stay)
            later, _ = _votes(answers[::-1], np.zeros_like(belief), stay)
            logits = logits + torch.from_numpy(VOTE_WEIGHT * np.log(earlier * later[::-1]))
        weight, mean = moving_weight(len(answers), self.frames, WINDOW), self.mean.numpy()

        def mean_product(so_far: float, others: np.ndarray) -> float:
            return so_far + weight * (float((answers * others).sum()) / len(answers) - so_far)

        previous = np.concatenate([self.last.numpy()[None], answers[:-1]])
        return logits, replace(
            self,
            mean=torch.from_numpy(mean + weight * (answers.mean(0) - mean)),
            last=torch.from_numpy(answers[-1].copy()),
            belief=torch.from_numpy(belief.copy()),
            lagged_product=mean_product(self.lagged_product, previous),
            own_product=mean_product(self.own_product, answers),
            frames=self.frames + len(answers),
        )


def _votes(answers: np.ndarray, belief: np.ndarray, stay: float) -> tuple[np.ndarray, np.ndarray]:
    """The factor by which the frames before each one make a class likelier, and the last belief."""
    votes = []
    for answer in answers:
        votes.append(stay * belief * len(belief) + 1 - stay)
        belief = answer * votes[-1] / (answer @ votes[-1])
    return np.stack(votes), belief
