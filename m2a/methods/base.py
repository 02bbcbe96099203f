"""What a method is given, and what it must provide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor

from m2a.models.model import Model
from m2a.models.norms import Weights
from m2a.optimizers import Tensors, at_rest
from m2a.passes import Pass, Work, slices
from m2a.settings import Settings

Losses = dict[str, Tensor]
Loss = Callable[[Sequence[Tensor]], tuple[Tensor, Losses]]


@dataclass
class Batch:
    """Frames to learn from. It takes gradients slice by slice, and keeps what it saw."""

    model: Model
    frames: Tensor  # uint8 (frames, 3, height, width)
    settings: Settings
    random: Generator
    answers: Tensor | None = None  # given these logits, the step is the cheap one
    amend_views: Callable[[Sequence[Tensor]], Sequence[Tensor]] = list
    prior_frames: int = 0  # as in `Weights`
    losses: Losses = field(default_factory=dict)
    statistics: Tensor | None = None

    def gradient(
        self,
        weights: Tensor,
        views: Callable[[Tensor], Sequence[Tensor]],
        loss: Loss,
    ) -> Work[Tensor]:
        """The gradient of a loss that is a mean over frames. `loss` also names its terms.

        The cheap step runs only the most masked view, with the answer as the unmasked one.
        """
        total, self.losses, start = torch.zeros_like(weights), {}, 0
        handed = Weights(weights, prior_frames=self.prior_frames)
        for part in slices(self.model, self.frames, handed, self.settings.views):
            images, known = self.amend_views(views(self.model.normalise(part))), []
            if self.answers is not None and len(images) > 1:
                images, known = (
                    images[-1:],
                    [self.answers[start : start + len(part)].to(weights.device)],
                )
            outcome = yield Pass(images, handed, partial(_total, loss, known))
            share, start = len(part) / len(self.frames), start + len(part)
            total += share * outcome.gradient
            for name, term in loss([*known, *outcome.logits])[1].items():
                self.losses[name] = self.losses.get(name, 0) + share * term
            self.statistics = outcome.statistics
        return total


def _total(loss: Loss, known: list[Tensor], logits: Sequence[Tensor]) -> Tensor:
    return loss([*known, *logits])[0]


class Method:
    """A way to adapt. It owns named tensors; the stream and the snapshot only carry them."""

    defaults: ClassVar[dict[str, Any]] = {}  # where they differ from `Settings`' own
    adapts: ClassVar[bool] = True

    def start(self, model: Model, settings: Settings) -> Tensors:
        trained = model.norms.early if settings.layers == "early" else None
        return at_rest(model.source.norms[:trained], settings)

    def weights(self, tensors: Tensors) -> Tensor:
        """The norm values that answer."""
        return tensors["weights"]

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        """New tensors after one gradient step. The old ones stay as they are."""
        raise NotImplementedError
