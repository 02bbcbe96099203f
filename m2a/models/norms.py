"""Norm layers that are handed their values for each pass, so the shared model is never written.

All scales and shifts of a network form one vector, the early layers' first. A pass may bring just
a prefix of that vector, and may bring one for each row of the batch. A longer vector goes on with
the network's other weights.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from m2a.errors import ModelError


@dataclass(frozen=True)
class Weights:
    """What a stream hands to the model for one pass."""

    values: Tensor  # (values,) or (rows, values)
    statistics: Tensor | None = None  # BatchNorm's means and variances; None takes the batch's own
    prior_frames: int = 0  # the source's statistics count as this many frames beside the batch's


@dataclass(frozen=True)
class _Pass:
    norms: tuple[Tensor, ...]  # scale, shift, scale, shift, …
    statistics: tuple[Tensor, ...]  # mean, variance, mean, variance, …
    measuring: bool
    prior_frames: int


_current: ContextVar[_Pass] = ContextVar("pass")
_pause: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


@contextmanager
def pausing(pause: Callable[[], None] | None) -> Iterator[None]:
    """Call `pause` at each norm layer, forward and backward. It may run passes of its own."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)


class HandedNorm(nn.Module):
    """Stands in for one LayerNorm, GroupNorm or BatchNorm."""

    def __init__(self, original: Any, place: int, statistics_place: int) -> None:
        super().__init__()
        self.original = original
        self.place = 2 * place
        self.statistics_place = 2 * statistics_place

    def forward(self, x: Tensor) -> Tensor:
        if pause := _pause.get():
            pause()
            if x.requires_grad:
                x.register_hook(lambda gradient: pause())
        layer, now = self.original, _current.get()
        scale, shift = now.norms[self.place : self.place + 2] or (layer.weight, layer.bias)
        channels_first = isinstance(layer, LayerNorm2d)
        x = x.movedim(1, -1) if channels_first else x
        if scale.ndim == 1:
            x = self._normalise(x, scale, shift, now)
        else:
            shape = [len(x)] + [1] * (x.ndim - 1)
            shape[-1 if isinstance(layer, nn.LayerNorm) else 1] = -1
            x = torch.addcmul(
                shift.view(shape), self._normalise(x, None, None, now), scale.view(shape)
            )
        x = x.movedim(-1, 1) if channels_first else x
        return layer.act(x) if hasattr(layer, "act") else x  # timm's norms may hold an activation

    def _normalise(
        self, x: Tensor, scale: Tensor | None, shift: Tensor | None, now: _Pass
    ) -> Tensor:
        layer = self.original
        if isinstance(layer, nn.LayerNorm):
            return F.layer_norm(x.float(), layer.normalized_shape, scale, shift, layer.eps)
        if isinstance(layer, nn.GroupNorm):
            return F.group_norm(x.float(), layer.num_groups, scale, shift, layer.eps)
        mean, variance = now.statistics[self.statistics_place : self.statistics_place + 2]
        measuring = now.measuring and x.numel() > x.shape[1]  # one value has no variance
        # Torch moves `mean` and `variance` toward the batch's by the momentum, in place.
        if measuring and now.prior_frames:
            own_share = len(x) / (len(x) + now.prior_frames)
            F.batch_norm(x.detach(), mean, variance, training=True, momentum=own_share)
            measuring = False
        return F.batch_norm(x, mean, variance, scale, shift, measuring, 1.0, layer.eps)


class Norms:
    """The layout of a network's norm values. Swaps the layers for `HandedNorm`s."""

    def __init__(self, network: nn.Module) -> None:
        layers, early = find_norms(network), early_norms(network)
        if not early:
            raise ModelError(
                "the model has nothing to adapt: M2A trains the scale and shift of LayerNorm, "
                "GroupNorm or BatchNorm layers, and it has none before its last stage"
            )
        self.names = early + [name for name in layers if name not in early]
        values: list[Tensor] = []
        statistics: list[Tensor] = []
        for place, name in enumerate(self.names):
            layer = layers[name]
            network.set_submodule(name, HandedNorm(layer, place, len(statistics) // 2))
            values += [layer.weight, layer.bias]
            if isinstance(layer, nn.BatchNorm2d):
                statistics += [layer.running_mean, layer.running_var]  # type: ignore[list-item]
        self.sizes = [len(value) for value in values]
        self.statistics_sizes = [len(value) for value in statistics]
        self.early = sum(self.sizes[: 2 * len(early)])
        self.source = torch.cat(values).detach()
        self.source_statistics = torch.cat([self.source[:0], *statistics])

    def split(self, values: Tensor) -> tuple[Tensor, ...]:
        """Each layer's scale and shift, as far as the vector reaches."""
        sizes, left = [], values.shape[-1]
        for size in self.sizes:
            if left > 0:
                sizes.append(size)
            left -= size
        return values[..., : sum(sizes)].split_with_sizes(sizes, dim=-1)

    def write(self, weights: Weights, network: nn.Module) -> None:
        """Fold norm values into an ordinary copy of the network."""
        layers: list[Any] = [network.get_submodule(name) for name in self.names]
        targets = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
        for target, values in zip(targets, self.split(weights.values), strict=False):
            target.data.copy_(values)
        batch_norms = (layer for layer in layers if isinstance(layer, nn.BatchNorm2d))
        targets = [t for layer in batch_norms for t in (layer.running_mean, layer.running_var)]
        if targets and weights.statistics is not None:
            for target, values in zip(
                targets, weights.statistics.split(self.statistics_sizes), strict=True
            ):
                target.copy_(values)

    @contextmanager
    def handed(self, weights: Weights) -> Iterator[tuple[Tensor, ...]]:
        """Passes inside this block use `weights`. Yields the statistics that they use."""
        measuring = weights.statistics is None
        vector = self.source_statistics if weights.statistics is None else weights.statistics
        statistics = vector.split(self.statistics_sizes) if len(vector) else ()
        if measuring:
            statistics = tuple(part.clone() for part in statistics)
        token = _current.set(
            _Pass(self.split(weights.values), statistics, measuring, weights.prior_frames)
        )
        try:
            yield statistics
        finally:
            _current.reset(token)


def find_norms(network: nn.Module) -> dict[str, Any]:
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.LayerNorm | nn.GroupNorm | nn.BatchNorm2d)
        and layer.weight is not None
        and layer.bias is not None
    }


def early_norms(network: nn.Module) -> list[str]:
    late = _late_prefixes(network)
    return [name for name in find_norms(network) if not f"{name}.".startswith(late)]


def _late_prefixes(network: nn.Module) -> tuple[str, ...]:
    """The modules that M2A spares: a ViT's last quarter or a CNN's last stage, and all after."""
    prefix = "backbone." if hasattr(network, "backbone") else ""
    backbone = network.get_submodule(prefix.rstrip("."))
    names = [name for name, _ in backbone.named_modules(prefix=prefix.rstrip("."))]
    if hasattr(backbone, "layer4"):
        first_late = "layer4"
    elif hasattr(backbone, "stages"):
        first_late = "stages." + list(backbone.get_submodule("stages")._modules)[-1]
    elif hasattr(backbone, "blocks"):
        first_late = f"blocks.{math.ceil(len(backbone.get_submodule('blocks')._modules) * 3 / 4)}"
    else:
        return ()
    if prefix + first_late not in names:  # too few blocks to spare one
        return (f"{prefix}norm.", f"{prefix}fc_norm.")
    return tuple(f"{name}." for name in names[names.index(prefix + first_late) :])
