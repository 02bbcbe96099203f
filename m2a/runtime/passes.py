"""The model's work, cut into small passes that several streams can share.

Whatever needs the model is a generator that yields a `Pass` and is sent its `Outcome`. So a server
can answer between two passes of a learning step, and can merge passes of different streams.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, nn

from m2a.models.model import Model, Output
from m2a.models.parameters import Parameters, Weights

T = TypeVar("T")

# A method's own way from all views to their logits, for views that depend on one another.
Route = Callable[[nn.Module, Sequence[Tensor]], Sequence[Tensor]]


@dataclass(frozen=True)
class Pass:
    views: Sequence[Tensor]  # each (frames, 3, height, width), normalised
    weights: Weights
    loss: Callable[[Sequence[Tensor]], Tensor] | None = None  # of the views' logits
    route: Route | None = None

    @property
    def rows(self) -> int:
        return sum(len(view) for view in self.views)


@dataclass(frozen=True)
class Outcome:
    logits: Sequence[Tensor]  # one for each view
    features: Tensor | None  # the first view's
    statistics: Tensor  # BatchNorm's, in the first view
    gradient: Parameters  # of the loss, for each group of the pass's parameters


Work = Generator[Pass, Outcome, T]


def slices(model: Model, frames: Tensor, weights: Weights, views: int = 1) -> Sequence[Tensor]:
    """Frames in parts that fit one pass. A batch that sets its own statistics stays whole."""
    if model.has_batch_norm and weights.statistics is None:
        return [frames]
    return frames.tensor_split(-(-len(frames) // max(1, model.pass_rows // views)))


def infer(
    model: Model, frames: Tensor, weights: Weights, *, features: bool = False
) -> Work[Output]:
    """The logits of uint8 frames. Features can be large, so they are kept only on request."""
    logits, kept = [], []
    for part in slices(model, frames, weights):
        outcome = yield Pass([model.normalise(part)], weights)
        logits.append(outcome.logits[0])
        if features and outcome.features is not None:
            kept.append(outcome.features.float())
    return Output(torch.cat(logits), torch.cat(kept) if kept else None)
