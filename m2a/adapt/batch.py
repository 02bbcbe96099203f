"""Frames to learn from, and the outputs and gradients that a method may ask of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Generator, Tensor

from m2a.base_settings import CoreSettings
from m2a.frames import Frames
from m2a.models.backends.base import Outcome, Output, Pass, Route
from m2a.models.model import Model
from m2a.models.parameters import ParameterGroups, Weights
from m2a.models.passes import Shown, Work, infer, slices

S = TypeVar("S", bound=CoreSettings)
Losses = dict[str, Tensor]
Loss = Callable[[Sequence[Tensor]], tuple[Tensor, Losses]]


@dataclass
class Batch(Generic[S]):
    """It runs the model slice by slice, and records what the step did.

    Weights and gradients are packed as `groups` says.
    """

    model: Model
    frames: Tensor  # uint8 (frames, 3, height, width)
    settings: S
    random: Generator
    groups: ParameterGroups
    template: Weights  # for its passes, which bring other parameters
    answers: Tensor | None = None  # the frames' logits, where they are known already
    answered_by: Tensor | None = None  # the weights that gave those
    cheap: bool = False
    anchors: Tensor | None = None  # (frames, classes): weights of a cross-entropy that is added

    losses: Losses = field(default_factory=dict)
    statistics: Tensor | None = None
    unmasked: list[Tensor] = field(default_factory=list)  # the first view's logits, by slice
    forward_passes: int = 0
    backward_passes: int = 0
    was_reset: bool = False

    def output(self, weights: Tensor | None, frames: Tensor, features: bool = True) -> Work[Output]:
        """Logits and features. Without weights, the frozen model's parameters give them."""
        self.forward_passes += len(frames)
        shown = Shown(Frames.of(frames), self.for_pass(weights))
        return (yield from infer(self.model, shown, features=features))

    def logits(self, weights: Tensor | None, frames: Tensor | None = None) -> Work[Tensor]:
        """Of the batch, or of other frames. What the answer has paid for isn't run again."""
        if frames is None and weights is self.answered_by and self.answers is not None:
            return self.answers.to(self.model.device)
        frames = self.frames if frames is None else frames
        return (yield from self.output(weights, frames, features=False)).logits

    def gradient(
        self,
        weights: Tensor,
        views: Callable[[Tensor], Sequence[Tensor]],
        loss: Loss,
        route: Route | None = None,
        view_count: int = 1,
    ) -> Work[Tensor]:
        """The gradient of a loss that is a mean over frames. `loss` also names its terms.

        The cheap step runs only the most masked view, with the answer as the unmasked one.
        """
        total, self.losses, start = torch.zeros_like(weights), {}, 0
        for_pass = self.for_pass(weights)
        for part in slices(self.model, self.frames, for_pass, view_count):
            images, known = views(self.normalise(part)), []
            if self.cheap and self.answers is not None and len(images) > 1:
                images = images[-1:]
                known = [self.answers[start : start + len(part)].to(weights.device)]
            anchors = None if self.anchors is None else self.anchors[start : start + len(part)]
            job = Pass(images, for_pass, partial(self._total, loss, known, anchors), route)
            outcome = yield from self.run(job)
            share, start = len(part) / len(self.frames), start + len(part)
            total += share * self.groups.pack(outcome.gradient)
            self.unmasked.append([*known, *outcome.logits][0])
            for name, term in loss([*known, *outcome.logits])[1].items():
                self.losses[name] = self.losses.get(name, 0) + share * term
        return total

    def normalise(self, frames: Tensor) -> Tensor:
        return self.model.backend.normalise(frames, enlargement=self.template.enlargement)

    def run(self, job: Pass) -> Work[Outcome]:
        outcome = yield job
        self.statistics = outcome.statistics
        self.forward_passes += job.rows
        self.backward_passes += job.rows
        return outcome

    def for_pass(self, weights: Tensor | None) -> Weights:
        if weights is None:
            return replace(self.template, parameters={}, forward=None)
        return replace(self.template, parameters=self.groups.unpack(weights))

    def _total(
        self, loss: Loss, known: list[Tensor], anchors: Tensor | None, logits: Sequence[Tensor]
    ) -> Tensor:
        total, learning = loss([*known, *logits])[0], self.model.task.learning
        return total if anchors is None else total + learning.anchor_loss(logits, anchors)
