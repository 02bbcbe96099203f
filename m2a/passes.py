"""The model's work, cut into small passes that several streams can share.

Whatever needs the model is a generator that yields a `Pass` and is sent its `Outcome`. So a server
can answer between two passes of a learning step, and can merge passes of different streams.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import torch
from torch import Tensor

from m2a.models.model import Model, Route
from m2a.models.norms import Weights

T = TypeVar("T")


@dataclass(frozen=True)
class Pass:
    views: Sequence[Tensor]  # each (frames, 3, height, width), normalised
    weights: Weights
    loss: Callable[[Sequence[Tensor]], Tensor] | None = None  # of the views' logits
    route: Route | None = None

    @property
    def rows(self) -> int:
        return sum(len(view) for view in self.views)

    def joins(self, other: "Pass") -> bool:
        """Without a loss, a pass would only add to what the other keeps for its gradient."""
        return (self.loss is None) == (other.loss is None)


@dataclass(frozen=True)
class Outcome:
    logits: Sequence[Tensor]  # one for each view
    gradient: Tensor  # of the loss by `weights.values`; empty without a loss
    statistics: Tensor  # BatchNorm's, in the first view


Work = Generator[Pass, Outcome, T]


def finish(model: Model, work: Work[T]) -> T:
    """Do a piece of work from start to end."""
    try:
        current = next(work)
        while True:
            current = work.send(run(model, [current])[0])
    except StopIteration as end:
        result: T = end.value
        return result


def counting(work: Work[T]) -> Work[tuple[T, int, int]]:
    """The work's result, and how many rows it ran forward and backward."""
    forward = backward = 0
    try:
        current = next(work)
        while True:
            forward, backward = forward + current.rows, backward + current.rows * bool(current.loss)
            current = work.send((yield current))
    except StopIteration as end:
        return end.value, forward, backward


def run(model: Model, passes: Sequence[Pass]) -> list[Outcome]:
    """Run passes as one, each row with its own weights. Those that can't share run in turn."""
    leaves = [p.weights.values.detach().requires_grad_(p.loss is not None) for p in passes]
    with torch.enable_grad():
        if model.has_batch_norm or any(p.route or model.is_whole(p.weights.values) for p in passes):
            forward = [_alone(model, p, leaf) for p, leaf in zip(passes, leaves, strict=True)]
        else:
            forward = [(views, leaves[0].new_empty(0)) for views in _merged(model, passes, leaves)]
        losses = [p.loss(logits) for p, (logits, _) in zip(passes, forward, strict=True) if p.loss]
        if losses:
            torch.stack(losses).sum().backward()
    return [
        Outcome(
            [view.detach() for view in logits],
            leaf.new_empty(0) if leaf.grad is None else leaf.grad,
            statistics,
        )
        for leaf, (logits, statistics) in zip(leaves, forward, strict=True)
    ]


def _alone(model: Model, job: Pass, values: Tensor) -> tuple[Sequence[Tensor], Tensor]:
    """One view at a time, so that each has BatchNorm statistics of its own."""
    weights = replace(job.weights, values=values)
    if job.route:
        with model.using(weights) as (network, _):
            return job.route(network, job.views), model.norms.source_statistics
    results = [model.measure(view, weights) for view in job.views]
    return [logits for logits, _ in results], results[0][1]


def _merged(model: Model, passes: Sequence[Pass], leaves: list[Tensor]) -> list[Sequence[Tensor]]:
    values = leaves[0]
    if len(passes) > 1:
        source = model.source.values[: max(len(leaf) for leaf in leaves)]
        padded = [torch.cat([leaf, source[len(leaf) :]]) for leaf in leaves]
        values = torch.cat([row.expand(p.rows, -1) for p, row in zip(passes, padded, strict=True)])
    logits = model(torch.cat([view for p in passes for view in p.views]), Weights(values))
    by_pass = logits.split([p.rows for p in passes])
    return [
        rows.split([len(view) for view in p.views]) for p, rows in zip(passes, by_pass, strict=True)
    ]


def slices(model: Model, frames: Tensor, weights: Weights, views: int = 1) -> Sequence[Tensor]:
    """Frames in parts that fit one pass. A batch that sets its own statistics stays whole."""
    if model.has_batch_norm and weights.statistics is None:
        return [frames]
    return frames.tensor_split(-(-len(frames) // max(1, model.pass_rows // views)))


def infer(model: Model, frames: Tensor, weights: Weights) -> Work[Tensor]:
    """The logits of uint8 frames."""
    logits = []
    for part in slices(model, frames, weights):
        outcome = yield Pass([model.normalise(part)], weights)
        logits.append(outcome.logits[0])
    return torch.cat(logits)
