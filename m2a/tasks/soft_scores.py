"""The scale on which labels correct a classifier's answers: a score from 0 to 1 for each class.

It is far flatter than a probability, so that the runners-up of a sure answer still differ.
"""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.results import Reading

LEAST_SCORE = 1e-3


class SoftScores(ABC):
    LIFT = 0.0  # of a class that the model lacks, on the frames that it is least sure of

    @abstractmethod
    def of(self, logits: Tensor) -> Tensor: ...

    @abstractmethod
    def as_logits(self, scores: Tensor) -> Tensor:
        """The reverse, for scores that a correction may have pushed out of range."""

    @abstractmethod
    def lead(self, scores: Tensor) -> Tensor:
        """From 0 to 1, how far each frame is from another answer."""

    @abstractmethod
    def sureness(self, scores: Tensor) -> Tensor: ...

    @abstractmethod
    def answers(self, scores: Tensor) -> Tensor:
        """Whether each frame's answer has each class."""

    @abstractmethod
    def surprise(self, logits: Tensor, truths: Tensor) -> Tensor:
        """Of each frame's label, in nats."""

    @abstractmethod
    def readings(self, scores: Tensor, labels: list[str], threshold: float | None) -> list[Reading]:
        """The answers in the form of labels."""


class OfClasses(SoftScores):
    """A root of the probability. Unlike a softer softmax, it doesn't shrink with more classes."""

    TEMPERATURE = 7
    LIFT = 7.0  # it starts from 0, and has to pass a class that is near 1

    def of(self, logits: Tensor) -> Tensor:
        return (logits.log_softmax(1) / self.TEMPERATURE).exp()

    def as_logits(self, scores: Tensor) -> Tensor:
        return self.TEMPERATURE * scores.clamp(min=LEAST_SCORE).log()

    def lead(self, scores: Tensor) -> Tensor:
        return -scores.topk(2).values.diff()[:, 0].clamp(min=-1)

    def sureness(self, scores: Tensor) -> Tensor:
        return scores.amax(1)

    def answers(self, scores: Tensor) -> Tensor:
        best = scores.argmax(1, keepdim=True)
        return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, best, True)

    def surprise(self, logits: Tensor, truths: Tensor) -> Tensor:
        return -(logits.log_softmax(1) * truths).sum(1)

    def readings(self, scores: Tensor, labels: list[str], threshold: float | None) -> list[Reading]:
        return [labels[index] for index in scores.argmax(1).tolist()]


class OfTags(SoftScores):
    TEMPERATURE = 4

    def of(self, logits: Tensor) -> Tensor:
        return (logits / self.TEMPERATURE).sigmoid()

    def as_logits(self, scores: Tensor) -> Tensor:
        return self.TEMPERATURE * scores.logit(LEAST_SCORE)

    def lead(self, scores: Tensor) -> Tensor:
        return (2 * scores - 1).abs().amin(1).clamp(max=1)

    def sureness(self, scores: Tensor) -> Tensor:
        return (1 + self.lead(scores)) / 2

    def answers(self, scores: Tensor) -> Tensor:
        return scores >= 0.5

    def surprise(self, logits: Tensor, truths: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, truths, reduction="none").amax(1)

    def readings(self, scores: Tensor, labels: list[str], threshold: float | None) -> list[Reading]:
        found = self.as_logits(scores).sigmoid() >= (0.5 if threshold is None else threshold)
        return [[labels[index] for index in row.nonzero()[:, 0].tolist()] for row in found]
