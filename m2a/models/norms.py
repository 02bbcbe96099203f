"""Functional norm layers, which get their scale and shift from the pass that is running.

So streams with different weights share one network, even within a batch, and never write to it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.hardware import image_layout
from m2a.models.layouts import early_norms, find_norms
from m2a.models.parameters import EARLY_NORMS, LATE_NORMS, NORM_GROUPS, Parameters, Weights


@dataclass(frozen=True)
class _Pass:
    norms: list[Tensor]  # scale, shift, scale, shift, …
    statistics: tuple[Tensor, ...]  # mean, variance, mean, variance, …
    measuring: bool
    prior_frames: int


_current: ContextVar[_Pass] = ContextVar("pass")


class FunctionalNorm(nn.Module):
    """Stands in for one LayerNorm, GroupNorm or BatchNorm."""

    def __init__(self, original: Any, index: int, statistics_index: int) -> None:
        super().__init__()
        self.original = original
        self.offset = 2 * index
        self.statistics_offset = 2 * statistics_index

    def forward(self, x: Tensor) -> Tensor:
        layer, now = self.original, _current.get()
        scale, shift = now.norms[self.offset : self.offset + 2]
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
            # torch 2.7 crashes in the gradient of a channels-last input that needs none itself.
            if scale is not None and scale.requires_grad and not x.requires_grad:
                x = x.contiguous()
            return F.group_norm(x.float(), layer.num_groups, scale, shift, layer.eps)
        if image_layout(x.device) == torch.contiguous_format:  # a network may permute by itself
            x = x.contiguous()
        mean, variance = now.statistics[self.statistics_offset : self.statistics_offset + 2]
        measuring = now.measuring and x.numel() > x.shape[1]  # one value has no variance
        # Torch moves `mean` and `variance` toward the batch's by the momentum, in place.
        if measuring and now.prior_frames:
            own_share = len(x) / (len(x) + now.prior_frames)
            F.batch_norm(x.detach(), mean, variance, training=True, momentum=own_share)
            measuring = False
        return F.batch_norm(x, mean, variance, scale, shift, measuring, 1.0, layer.eps)


class Norms:
    """Swaps a network's norm layers for `FunctionalNorm`s, and keeps their values in two groups."""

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
        for index, name in enumerate(self.names):
            layer = layers[name]
            network.set_submodule(name, FunctionalNorm(layer, index, len(statistics) // 2))
            values += [layer.weight, layer.bias]
            if isinstance(layer, nn.BatchNorm2d):
                statistics += [layer.running_mean, layer.running_var]  # type: ignore[list-item]
        self.statistics_sizes = [len(value) for value in statistics]
        self.source = torch.cat(values).detach()
        self.source_statistics = torch.cat([self.source[:0], *statistics])
        self._frozen = {EARLY_NORMS: values[: 2 * len(early)], LATE_NORMS: values[2 * len(early) :]}
        self._sizes = {name: [len(part) for part in parts] for name, parts in self._frozen.items()}
        self.early = sum(self._sizes[EARLY_NORMS])  # how many values that group has
        self.groups = dict(zip(NORM_GROUPS, self.source.tensor_split([self.early]), strict=True))

    def per_layer(self, parameters: Parameters) -> list[Tensor]:
        """Each layer's scale and shift."""
        values: list[Tensor] = []
        for name, frozen in self._frozen.items():
            given = parameters.get(name)
            values += frozen if given is None else given.split_with_sizes(self._sizes[name], dim=-1)
        return values

    def write(self, weights: Weights, network: nn.Module) -> None:
        """Fold norm values into an ordinary copy of the network."""
        layers: list[Any] = [network.get_submodule(name) for name in self.names]
        targets = [tensor for layer in layers for tensor in (layer.weight, layer.bias)]
        for target, values in zip(targets, self.per_layer(weights.parameters), strict=True):
            target.data.copy_(values)
        batch_norms = (layer for layer in layers if isinstance(layer, nn.BatchNorm2d))
        targets = [t for layer in batch_norms for t in (layer.running_mean, layer.running_var)]
        if targets and weights.statistics is not None:
            for target, values in zip(
                targets, weights.statistics.split(self.statistics_sizes), strict=True
            ):
                target.copy_(values)

    @contextmanager
    def bind(self, weights: Weights) -> Iterator[tuple[Tensor, ...]]:
        """Passes inside this block use `weights`. Yields the statistics that they use."""
        measuring = weights.statistics is None
        vector = self.source_statistics if weights.statistics is None else weights.statistics
        statistics = vector.split(self.statistics_sizes) if len(vector) else ()
        if measuring:
            statistics = tuple(part.clone() for part in statistics)
        token = _current.set(
            _Pass(self.per_layer(weights.parameters), statistics, measuring, weights.prior_frames)
        )
        try:
            yield statistics
        finally:
            _current.reset(token)
