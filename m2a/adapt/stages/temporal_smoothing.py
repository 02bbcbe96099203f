"""Letting a classifier's neighbouring frames vote on each answer.

The classes are modelled as a Markov chain that stays where it is while the frames look alike to the
model. So the frames of one fish vote together, and another that passes in one frame is answered
alone. So are all frames, until the stream's answers are seen to be correlated.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.averages import moving_weight
from m2a.base_settings import CoreSettings, switch
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.values import replace

WINDOW = 160  # frames
LEAST_CORRELATION = 0.1  # past two standard errors
MOST_STAYING = 0.95
LIKENESS = 0.1, 0.4  # the cosine of two frames' features, from no link to a full one
LARGEST = 1e6  # of a feature, so that squares stay finite
VOTE_WEIGHT = 0.85  # neighbours share their mistakes, so their votes aren't independent


@dataclass(frozen=True)
class TemporalSmoothing(Stage):
    name = "temporal_smoothing"
    Settings = switch(name, "let a classifier's neighbouring frames vote")
    restarts_with_guard = False  # it describes the camera, whatever the guard does
    reads_features: ClassVar[bool] = True

    mean: Tensor  # of the answers' probabilities
    last: Tensor  # the last answer's
    belief: Tensor  # in the last frame's class, given all frames before it
    lagged_product: float = 0.0  # the mean dot product of an answer with the one before
    own_product: float = 0.0  # and with itself
    frames: int = 0
    features: Tensor = torch.empty(2, 0)  # their mean, and the last frame's

    @classmethod
    def start(cls, model: Model, settings: CoreSettings) -> Self:
        features = torch.zeros(2, model.feature_count or len(model.labels))
        return replace(
            cls(settings, model.task, *torch.zeros(3, len(model.labels))), features=features
        )

    @property
    def is_on(self) -> bool:
        return self.task.one_class_per_frame and super().is_on

    @property
    def is_correlated(self) -> bool:
        by_chance = float((mean := self.mean.numpy()) @ mean)
        correlation = (self.lagged_product - by_chance) / max(self.own_product - by_chance, 1e-3)
        return correlation >= LEAST_CORRELATION + 2 / math.sqrt(min(self.frames, WINDOW) or 1)

    def smooth(self, output: Output) -> tuple[Tensor, Self]:
        """Earlier frames vote, and so do the later ones of the same batch."""
        logits, answers = output.logits, self.task.probabilities(output.logits).numpy()
        weight, mean = moving_weight(len(answers), self.frames, WINDOW), self.mean.numpy()
        belief, (stays, features) = answers[-1], self._links(output, weight)
        if self.is_correlated:
            votes, belief = _votes(answers, np.maximum(self.belief.numpy(), 0), stays)
            if len(answers) > 1:
                later, _ = _votes(answers[::-1], np.zeros_like(belief), np.roll(stays[::-1], 1))
                votes *= later[::-1]
            logits = logits + torch.from_numpy(VOTE_WEIGHT * np.log(votes))

        def mean_product(so_far: float, others: np.ndarray) -> float:
            return so_far + weight * (float(np.vdot(answers, others)) / len(answers) - so_far)

        previous = np.concatenate([self.last.numpy()[None], answers[:-1]])
        return logits, replace(
            self,
            mean=torch.from_numpy(mean + weight * (answers.sum(0) / len(answers) - mean)),
            last=torch.from_numpy(answers[-1].copy()),
            belief=torch.from_numpy(belief.copy()),
            lagged_product=mean_product(self.lagged_product, previous),
            own_product=mean_product(self.own_product, answers),
            frames=self.frames + len(answers),
            features=features,
        )

    def _links(self, output: Output, weight: float) -> tuple[np.ndarray, Tensor]:
        """The chance that each frame carries on the last one's class, and the new `features`."""
        mean, last = self.features.numpy()
        given = output.features
        if given is None or given.shape[1:].numel() != len(mean):  # the scores must do
            given = output.logits - output.logits.mean(1, keepdim=True)
        new = given.numpy().reshape(len(given), -1)
        if not np.abs(new).max() <= LARGEST:
            new = np.nan_to_num(new).clip(-LARGEST, LARGEST)
        if new.shape[1] != len(mean):
            return np.zeros(len(new), np.float32), self.features
        mean = mean + (weight if mean.any() else 1) * (new.sum(0) / len(new) - mean)
        own = np.concatenate([last[None], new]) - mean
        sizes = np.maximum(np.sqrt(np.vecdot(own, own)), 1e-6)
        cosines = np.vecdot(own[1:], own[:-1]) / (sizes[1:] * sizes[:-1])
        stays = np.interp(cosines, LIKENESS, (0, MOST_STAYING))
        return stays.astype(np.float32), torch.from_numpy(np.array([mean, new[-1]]))


def _votes(
    answers: np.ndarray, belief: np.ndarray, stays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The factor by which the frames before each one make a class likelier, and the last belief."""
    votes = []
    for answer, stay in zip(answers, stays, strict=True):
        votes.append(stay * belief * len(belief) + 1 - stay)
        belief = answer * votes[-1] / (answer @ votes[-1])
    return np.array(votes), belief
