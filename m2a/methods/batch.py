"""Frames to learn from, and the gradients that a method may ask of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Generator, Tensor

from m2a.models.model import Model, Route
from m2a.models.norms import Weights
from m2a.passes import Pass, Work, infer, slices
from m2a.settings import Settings

Losses = dict[str, Tensor]
Loss = Callable[[Sequence[Tensor]], tuple[Tensor, Losses]]


@dataclass
class Batch:
    """It takes gradients slice by slice, and keeps the losses and statistics that it saw."""

    model: Model
    frames: Tensor  # uint8 (frames, 3, height, width)
    settings: Settings
    random: Generator
    answers: Tensor | None = None  # the frames' logits, where they are known already
    answered_by: Tensor | None = None  # the weights that gave those
    cheap: bool = False
    prior_frames: int = 0  # as in `Weights`
    losses: Losses = field(default_factory=dict)
    statistics: Tensor | None = None
    unmasked: list[Tensor] = field(default_factory=list)  # the first view's logits, by slice

    def logits(self, weights: Tensor, frames: Tensor | None = None) -> Work[Tensor]:
        """Of the batch, or of other frames. What the answer has paid for isn't run again."""
        if frames is None and weights is self.answered_by and self.answers is not None:
            return self.answers.to(weights.device)
        frames = self.frames if frames is None else frames
        return (yield from infer(self.model, frames, self._handed(weights)))

    def gradient(
        self,
        weights: Tensor,
        views: Callable[[Tensor], Sequence[Tensor]],
        loss: Loss,
        route: Route | None = None,
    ) -> Work[Tensor]:
        """The gradient of a loss that is a mean over frames. `loss` also names its terms.

        The cheap step runs only the most masked view, with the answer as the unmasked one.
        """
        total, self.losses, start = torch.zeros_like(weights), {}, 0
        handed = self._handed(weights)
        for part in slices(self.model, self.frames, handed, self.settings.views):
            images, known = views(self.model.normalise(part)), []
            if self.cheap and self.answers is not None and len(images) > 1:
                images = images[-1:]
                known = [self.answers[start : start + len(part)].to(weights.device)]
            outcome = yield Pass(images, handed, partial(_total, loss, known), route)
            share, start = len(part) / len(self.frames), start + len(part)
            total += share * outcome.gradient
            self.unmasked.append([*known, *outcome.logits][0])
            for name, term in loss([*known, *outcome.logits])[1].items():
                self.losses[name] = self.losses.get(name, 0) + share * term
            self.statistics = outcome.statistics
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
        handed, rows = self._handed(weights), torch.arange(len(weighting))
        if not self.model.has_batch_norm:
            rows = rows[weighting.reshape(len(rows), -1).any(1).cpu()]
        for part in slices(self.model, rows, handed, len(views)):
            own_targets = [target[part] for target in targets]
            images = [self.model.normalise(view[part]) for view in views]
            outcome = yield Pass(
                images, handed, partial(_weighted, term, weighting[part], own_targets)
            )
            total += outcome.gradient
            terms[part] = term(*outcome.logits, *own_targets)
            self.statistics = outcome.statistics
        self.losses = {"total": (weighting * terms).sum()}
        return total, terms

    def _handed(self, weights: Tensor) -> Weights:
        return Weights(weights, prior_frames=self.prior_frames)


def mean_over(kept: Tensor) -> Tensor:
    """The weighting that makes a sum the mean over what is kept."""
    return kept / kept.sum().clamp(min=1)


def evenly(model: Model, frames: int) -> Tensor:
    """The weighting that makes a sum the mean over all frames, and pixels where there are any."""
    return mean_over(torch.ones(frames, *model.logits_shape[1:], device=model.device))


def _total(loss: Loss, known: list[Tensor], logits: Sequence[Tensor]) -> Tensor:
    return loss([*known, *logits])[0]


def _weighted(
    term: Callable[..., Tensor], weighting: Tensor, targets: list[Tensor], logits: Sequence[Tensor]
) -> Tensor:
    return (weighting * term(*logits, *targets)).sum()
