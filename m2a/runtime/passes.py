"""The model's work, cut into small passes that several streams can share.

Whatever needs the model is a generator that yields a `Pass` and is sent its `Outcome`. So a server
can answer between two passes of a learning step, and can merge passes of different streams.

Such `Work` runs on the device's thread. `HostWork` needs no device itself: it yields each piece of
`Work` and is sent its result. So a server can run it on any thread.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from m2a.models.hardware import to_host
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
class Shown:
    """uint8 frames, and the weights that are to see them."""

    frames: Tensor
    weights: Weights
    aspects: Tensor | None


@dataclass(frozen=True)
class Outcome:
    logits: Sequence[Tensor]  # one for each view
    features: Tensor | None  # the first view's
    statistics: Tensor  # BatchNorm's, in the first view
    gradient: Parameters  # of the loss, for each group of the pass's parameters


Work = Generator[Pass, Outcome, T]
HostWork = Generator[Work[Any], Any, T]


def resume(work: Generator[Any, Any, Any], result: Any = None) -> Any:
    """What the work yields next, or else what it returns."""
    try:
        return work.send(result)
    except StopIteration as end:
        return end.value


def on_one_thread(work: HostWork[T]) -> Work[T]:
    """The work and its pieces together, until it returns or yields something that isn't a piece."""
    request = resume(work)
    while isinstance(request, Generator):
        request = resume(work, (yield from request))
    result: T = request
    return result


def usual_size(rows: int) -> int:
    """The largest of 1, 2, 3, 4, 6, 8, 12, 16, 24, … that is at most `rows`.

    Passes keep to these sizes, since kernels are built for each new shape.
    """
    power = 1 << (rows.bit_length() - 1)
    return power + power // 2 if rows >= power + power // 2 else power


def slices(model: Model, frames: Tensor, weights: Weights, views: int = 1) -> Sequence[Tensor]:
    """Frames in parts that fit one pass. A batch that sets its own statistics stays whole."""
    if _stays_whole(model, weights):
        return [frames]
    most, left, sizes = max(1, model.pass_rows // views), len(frames), list[int]()
    while left:
        sizes.append(usual_size(min(left, most)))
        left -= sizes[-1]
    return frames.split_with_sizes(sizes)


def infer(
    model: Model,
    frames: Tensor,
    weights: Weights,
    aspects: Tensor | None = None,
    *,
    features: bool = False,
) -> Work[Output]:
    """The logits of uint8 frames. Features can be large, so they are kept only on request.

    `aspects` are those that the frames had before they were stacked.
    """
    logits, kept = [], []
    for part, aspect in _by_aspect(model, frames, weights, aspects):
        outcome = yield Pass([model.normalise(part, aspect, weights.enlargement)], weights)
        logits.append(outcome.logits[0])
        if features and outcome.features is not None:
            kept.append(outcome.features.float())
    return Output(torch.cat(logits), torch.cat(kept) if kept else None)


def infer_to_host(model: Model, shown: Mapping[str, Shown]) -> Work[dict[str, Tensor]]:
    """The logits for several sets of frames, which come back in one transfer."""
    logits = []
    for each in shown.values():
        logits.append((yield from infer(model, each.frames, each.weights, each.aspects)).logits)
    return dict(zip(shown, to_host(*logits), strict=True))


def _by_aspect(
    model: Model, frames: Tensor, weights: Weights, aspects: Tensor | None
) -> Iterator[tuple[Tensor, float | None]]:
    """Slices whose frames share an aspect, unless they must stay together for BatchNorm."""
    if aspects is None or not model.preprocessing.keep_aspect or _stays_whole(model, weights):
        yield from ((part, None) for part in slices(model, frames, weights))
        return
    values, counts = aspects.unique_consecutive(return_counts=True)
    for aspect, alike in zip(values.tolist(), frames.split(counts.tolist()), strict=True):
        yield from ((part, aspect) for part in slices(model, alike, weights))


def _stays_whole(model: Model, weights: Weights) -> bool:
    return model.has_batch_norm and weights.statistics is None
