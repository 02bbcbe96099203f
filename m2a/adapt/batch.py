"""Frames to learn from, and the outputs and gradients that a method may ask of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Generator, Tensor

from m2a.base_settings import CoreSettings
from m2a.frames import Frames
from m2a.models.backends.base import Outcome, Output, Pass, Route
from m2a.models.model import Model
from m2a.models.parameters import Forward, ParameterGroups, Weights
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

    losses: Losses = field(default_factory=dict)
    statistics: Tensor | None = None
    unmasked: list[Tensor] = field(default_factory=list)  # the first view's logits, by slice
    forward_passes: int = 0
    backward_passes: int = 0
    was_reset: bool = False

    def output(self, weights: Tensor | None, frames: Tensor, features: bool = True) -> Work[Output]:
        """Logits and features. Without weights, the frozen model's parameters give them."""
        self.forward_passes += len(frames)
        shown = Shown(Frames.of(frames), self._for_pass(weights))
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
        for_pass = self._for_pass(weights)
        for part in slices(self.model, self.frames, for_pass, view_count):
            images, known = views(self._normalise(part)), []
            if self.cheap and self.answers is not None and len(images) > 1:
                images = images[-1:]
                known = [self.answers[start : start + len(part)].to(weights.device)]
            job = Pass(images, for_pass, partial(_total, loss, known), route)
            outcome = yield from self._run(job)
            share, start = len(part) / len(self.frames), start + len(part)
            total += share * self.groups.pack(outcome.gradient)
            self.unmasked.append([*known, *outcome.logits][0])
            for name, term in loss([*known, *outcome.logits])[1].items():
                self.losses[name] = self.losses.get(name, 0) + share * term
        return total

    def weighted_gradient(
        self,
        weights: Tensor,
        term: Callable[..., Tensor],
        views: Sequence[Tensor],
        weighting: Tensor,
        *targets: Tensor,
    ) -> Work[tuple[Tensor, Tensor]]:
        """The gradient of Σ weighting × term(*logits of views, *targets), and those terms.

        Views are frames. A frame without weight isn't run, unless BatchNorm needs it.
        """
        total, terms = torch.zeros_like(weights), torch.zeros_like(weighting)
        for_pass, rows = self._for_pass(weights), torch.arange(len(weighting))
        if not self.model.has_batch_norm:
            rows = rows[weighting.reshape(len(rows), -1).any(1).cpu()]
        for part in slices(self.model, rows, for_pass, len(views)):
            own_targets = [target[part] for target in targets]
            images = [self._normalise(view[part]) for view in views]
            loss = partial(_weighted_sum, term, weighting[part], own_targets)
            outcome = yield from self._run(Pass(images, for_pass, loss))
            total += self.groups.pack(outcome.gradient)
            terms[part] = term(*outcome.logits, *own_targets)
        self.losses = {"total": (weighting * terms).sum()}
        return total, terms

    def measure_statistics(self, weights: Tensor) -> Work[None]:
        """BatchNorm's, after a step that ran only degraded views, which would spoil them."""
        if self.model.has_batch_norm:
            outcome = yield Pass([self._normalise(self.frames)], self._for_pass(weights))
            self.statistics = outcome.statistics
            self.forward_passes += len(self.frames)

    # The next three take a method's own way through the network, which may end in any values.

    def values(self, weights: Tensor | None, forward: Forward, frames: Tensor) -> Work[Tensor]:
        self.forward_passes += len(frames)
        for_pass = replace(self._for_pass(weights), forward=forward)
        return (yield from infer(self.model, Shown(Frames.of(frames), for_pass))).logits

    def summed_gradient(
        self,
        weights: Tensor,
        terms: Callable[..., Tensor],
        frames: Tensor,
        *by_frame: Tensor,
        rows: int = 1,
    ) -> Work[tuple[Tensor, Tensor]]:
        """The gradient of Σ terms(network, images, parameters, *by_frame), and those terms.

        A frame takes the memory of `rows` frames in an ordinary pass.
        """
        total, found, for_pass = torch.zeros_like(weights), [], self._for_pass(weights)
        for part in slices(self.model, torch.arange(len(frames)), for_pass, rows):
            forward = partial(_with_more, terms, [each[part] for each in by_frame])
            images, own = [self._normalise(frames[part])], replace(for_pass, forward=forward)
            outcome = yield from self._run(Pass(images, own, partial(_of_first, torch.sum)))
            total += self.groups.pack(outcome.gradient)
            found.append(outcome.logits[0])
        return total, torch.cat(found)

    def joint_gradient(
        self, weights: Tensor, forward: Forward, loss: Callable[[Tensor], Tensor], rows: int = 1
    ) -> Work[tuple[Tensor, Tensor]]:
        """The gradient of a loss that needs all frames' values at once, and those values.

        A batch that doesn't fit one pass is run twice: for the loss's slope at each frame's
        values, and then slice by slice along that slope.
        """
        if rows * len(self.frames) <= self.model.pass_rows:
            images = [self._normalise(self.frames)]
            own = replace(self._for_pass(weights), forward=forward)
            outcome = yield from self._run(Pass(images, own, partial(_of_first, loss)))
            return self.groups.pack(outcome.gradient), outcome.logits[0]
        values = yield from self.values(weights, forward, self.frames)
        _, slopes = torch.autograd.functional.vjp(loss, values)
        terms = partial(_along, forward)
        gradient, _ = yield from self.summed_gradient(
            weights, terms, self.frames, slopes, rows=rows
        )
        return gradient, values

    def _normalise(self, frames: Tensor) -> Tensor:
        return self.model.backend.normalise(frames, enlargement=self.template.enlargement)

    def _run(self, job: Pass) -> Work[Outcome]:
        outcome = yield job
        self.statistics = outcome.statistics
        self.forward_passes += job.rows
        self.backward_passes += job.rows
        return outcome

    def _for_pass(self, weights: Tensor | None) -> Weights:
        if weights is None:
            return replace(self.template, parameters={}, forward=None)
        return replace(self.template, parameters=self.groups.unpack(weights))


def mean_over(kept: Tensor) -> Tensor:
    """The weighting that makes a sum the mean over what is kept."""
    return kept / kept.sum().clamp(min=1)


def mean_over_all(model: Model, frames: int) -> Tensor:
    """The weighting that makes a sum the mean over all frames, and pixels where there are any."""
    return mean_over(torch.ones(frames, *model.logits_shape[1:], device=model.device))


def _total(loss: Loss, known: list[Tensor], logits: Sequence[Tensor]) -> Tensor:
    return loss([*known, *logits])[0]


def _of_first(loss: Callable[[Tensor], Tensor], views: Sequence[Tensor]) -> Tensor:
    return loss(views[0])


def _with_more(terms: Callable[..., Tensor], more: list[Tensor], *arguments: Any) -> Tensor:
    return terms(*arguments, *more)


def _along(
    forward: Forward, network: Any, images: Tensor, parameters: Any, slopes: Tensor
) -> Tensor:
    return slopes * forward(network, images, parameters)


def _weighted_sum(
    term: Callable[..., Tensor], weighting: Tensor, targets: list[Tensor], logits: Sequence[Tensor]
) -> Tensor:
    return (weighting * term(*logits, *targets)).sum()
