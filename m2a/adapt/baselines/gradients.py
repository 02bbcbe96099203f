"""What baselines ask of a batch, beyond the gradient over views that M2A takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from m2a.adapt.batch import Batch
from m2a.frames import Frames
from m2a.models.backends.base import Pass
from m2a.models.parameters import Forward
from m2a.models.passes import Shown, Work, infer, slices


def weighted_gradient(
    batch: Batch[Any],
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
    for_pass, rows = batch.for_pass(weights), torch.arange(len(weighting))
    if not batch.model.has_batch_norm:
        rows = rows[weighting.reshape(len(rows), -1).any(1).cpu()]
    for part in slices(batch.model, rows, for_pass, len(views)):
        own_targets = [target[part] for target in targets]
        images = [batch.normalise(view[part]) for view in views]
        loss = partial(_weighted_sum, term, weighting[part], own_targets)
        outcome = yield from batch.run(Pass(images, for_pass, loss))
        total += batch.groups.pack(outcome.gradient)
        terms[part] = term(*outcome.logits, *own_targets)
    batch.losses = {"total": (weighting * terms).sum()}
    return total, terms


def mean_gradient(
    batch: Batch[Any], weights: Tensor, term: Callable[..., Tensor], view: Tensor, *targets: Tensor
) -> Work[Tensor]:
    """Of the term's mean over all frames, and over pixels where there are any."""
    every = torch.ones(len(view), *batch.model.logits_shape[1:], device=batch.model.device)
    return (yield from weighted_gradient(batch, weights, term, [view], mean_over(every), *targets))[
        0
    ]


def measure_statistics(batch: Batch[Any], weights: Tensor) -> Work[None]:
    """BatchNorm's, after a step that ran only degraded views, which would spoil them."""
    if batch.model.has_batch_norm:
        outcome = yield Pass([batch.normalise(batch.frames)], batch.for_pass(weights))
        batch.statistics = outcome.statistics
        batch.forward_passes += len(batch.frames)


# The next three take a method's own way through the network, which may end in any values.


def values_of(
    batch: Batch[Any], weights: Tensor | None, forward: Forward, frames: Tensor
) -> Work[Tensor]:
    batch.forward_passes += len(frames)
    for_pass = replace(batch.for_pass(weights), forward=forward)
    return (yield from infer(batch.model, Shown(Frames.of(frames), for_pass))).logits


def summed_gradient(
    batch: Batch[Any],
    weights: Tensor,
    terms: Callable[..., Tensor],
    frames: Tensor,
    *by_frame: Tensor,
    rows: int = 1,
) -> Work[tuple[Tensor, Tensor]]:
    """The gradient of Σ terms(network, images, parameters, *by_frame), and those terms.

    A frame takes the memory of `rows` frames in an ordinary pass.
    """
    total, found, for_pass = torch.zeros_like(weights), [], batch.for_pass(weights)
    for part in slices(batch.model, torch.arange(len(frames)), for_pass, rows):
        forward = partial(_with_more, terms, [each[part] for each in by_frame])
        images, own = [batch.normalise(frames[part])], replace(for_pass, forward=forward)
        outcome = yield from batch.run(Pass(images, own, partial(_of_first, torch.sum)))
        total += batch.groups.pack(outcome.gradient)
        found.append(outcome.logits[0])
    return total, torch.cat(found)


def joint_gradient(
    batch: Batch[Any],
    weights: Tensor,
    forward: Forward,
    loss: Callable[[Tensor], Tensor],
    rows: int = 1,
) -> Work[tuple[Tensor, Tensor]]:
    """The gradient of a loss that needs all frames' values at once, and those values.

    A batch that doesn't fit one pass is run twice: for the loss's slope at each frame's
    values, and then slice by slice along that slope.
    """
    if rows * len(batch.frames) <= batch.model.pass_rows:
        images = [batch.normalise(batch.frames)]
        own = replace(batch.for_pass(weights), forward=forward)
        outcome = yield from batch.run(Pass(images, own, partial(_of_first, loss)))
        return batch.groups.pack(outcome.gradient), outcome.logits[0]
    values = yield from values_of(batch, weights, forward, batch.frames)
    _, slopes = torch.autograd.functional.vjp(loss, values)
    terms = partial(_along, forward)
    gradient, _ = yield from summed_gradient(batch, weights, terms, batch.frames, slopes, rows=rows)
    return gradient, values


def mean_over(kept: Tensor) -> Tensor:
    """The weighting that makes a sum the mean over what is kept."""
    return kept / kept.sum().clamp(min=1)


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
