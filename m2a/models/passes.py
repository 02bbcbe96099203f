"""The model's work, cut into small passes that several streams can share.

Whatever needs the model is a generator that yields a `Pass` and is sent its `Outcome`. So a server
can answer between two passes of a learning step, and can merge passes of different streams.

Such `Work` runs on the device's thread. `HostWork` needs no device itself: it yields each piece of
`Work` and is sent its result. So a server can run it on any thread.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TypeVar

import torch
from torch import Tensor

from m2a.frames import Frames
from m2a.models.backends.base import Outcome, Output, Pass
from m2a.models.hardware import to_host
from m2a.models.model import Model
from m2a.models.parameters import Weights

T = TypeVar("T")

Work = Generator[Pass, Outcome, T]
HostWork = Generator[Work[Any], Any, T]


@dataclass(frozen=True)
class Shown:
    """Frames, and the weights that are to see them."""

    frames: Frames
    weights: Weights


def run_sync(model: Model, work: Work[T] | HostWork[T]) -> T:
    """Do either kind of work from start to end, in this thread."""
    request = resume(work)
    while isinstance(request, Pass | Generator):
        if isinstance(request, Pass):
            request = resume(work, (request.backend or model.backend).run([request])[0])
        else:
            request = resume(work, run_sync(model, request))
    result: T = request
    return result


def resume(work: Generator[Any, Any, Any], result: Any = None) -> Any:
    """What the work yields next, or else what it returns."""
    try:
        return work.send(result)
    except StopIteration as end:
        return end.value


def on_one_thread(work: HostWork[T]) -> Work[T]:
    """The host's work and its pieces together."""
    request = resume(work)
    while isinstance(request, Generator):
        request = resume(work, (yield from request))
    result: T = request
    return result


def on_model(model: Model, work: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
    """Either kind of work, with its passes marked for that model, as a classifier's must be."""
    request = resume(work)
    while isinstance(request, Pass | Generator):
        if isinstance(request, Pass):
            request = resume(work, (yield replace(request, backend=model.backend)))
        else:
            request = resume(work, (yield on_model(model, request)))
    result: T = request
    return result


def usual_size(rows: int) -> int:
    """The largest of 1, 2, 3, 4, 6, 8, 12, 16, 24, … that is at most `rows`.

    Passes keep to these sizes, since kernels are built for each new shape.
    """
    power = 1 << (rows.bit_length() - 1)
    return power + power // 2 if rows >= power + power // 2 else power


def slices(model: Model, pixels: Tensor, weights: Weights, views: int = 1) -> Sequence[Tensor]:
    """Frames in parts that fit one pass. A batch that sets its own statistics stays whole."""
    if len(pixels) == 1 or _stays_whole(model, weights):
        return [pixels]
    most, left, sizes = max(1, model.pass_rows // views), len(pixels), list[int]()
    while left:
        sizes.append(usual_size(min(left, most)))
        left -= sizes[-1]
    return pixels.split_with_sizes(sizes)


def infer(model: Model, shown: Shown, *, features: bool = False) -> Work[Output]:
    """Features can be large, so they are kept only on request."""
    logits, kept, weights = [], [], shown.weights
    for part, aspect in _by_aspect(model, shown):
        outcome = yield Pass([model.backend.for_answer(part, aspect, weights.enlargement)], weights)
        logits.append(outcome.logits[0])
        # Another library's network may put something other than frames first.
        if features and outcome.features is not None and len(outcome.features) == len(part):
            kept.append(outcome.features)
    return Output(_joined(logits), _joined(kept) if len(kept) == len(logits) else None)


def output_on_host(model: Model, shown: Shown, *, features: bool = False) -> Work[Output]:
    return (yield from infer(model, shown, features=features)).cpu()


def infer_to_host(model: Model, shown: Mapping[str, Shown]) -> Work[dict[str, Tensor]]:
    """Finite logits for several sets of frames, which come back in one transfer."""
    logits = []
    for each in shown.values():
        logits.append((yield from infer(model, each)).logits.nan_to_num(0, 0, 0))
    return dict(zip(shown, to_host(*logits), strict=True))


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _by_aspect(model: Model, shown: Shown) -> Iterator[tuple[Tensor, float | None]]:
    """Slices whose frames share an aspect, unless they must stay together for BatchNorm."""
    frames, weights, start = shown.frames, shown.weights, 0
    if not model.preprocessing.keep_aspect or _stays_whole(model, weights):
        yield from ((part, None) for part in slices(model, frames.pixels, weights))
        return
    for aspect, alike in groupby(frames.aspects):
        pixels = frames.pixels[start : (start := start + len(list(alike)))]
        yield from ((part, aspect) for part in slices(model, pixels, weights))


def _stays_whole(model: Model, weights: Weights) -> bool:
    return model.has_batch_norm and weights.statistics is None
