"""Functional norm layers, which get their scale and shift from the pass that is running.

So streams with different weights share one network, even within a batch, and never write to it.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from timm import layers
from timm.layers import norm_act
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.adapters import Adapter
from m2a.models.backends.norm_layers import early_norms, find_norms
from m2a.models.hardware import image_layout
from m2a.models.parameters import (
    EARLY_NORMS,
    FOLDED_NORMS,
    LATE_NORMS,
    NORM_GROUPS,
    Parameters,
    Weights,
)

LEAST_EPS = 1e-30  # for 0, which some detectors have, and BatchNorm in torch 2.10 refuses


@dataclass(frozen=True)
class _Pass:
    norms: list[Tensor]  # scale, shift, scale, shift, …
    statistics: tuple[Tensor, ...]  # mean, variance, mean, variance, …
    measuring: bool
    prior_frames: int
    is_folded: bool


_running = threading.local()


def _current_pass() -> _Pass | None:
    return getattr(_running, "current", None)


# Layers whose own `forward` is known to be just the formula, which then may differ by row.
CHANNELS_FIRST = (layers.LayerNorm2d, layers.LayerNormAct2d)
PLAIN_FORWARDS = {
    kind.forward
    for kind in (
        *(nn.LayerNorm, layers.LayerNorm, layers.LayerNormAct, *CHANNELS_FIRST),
        *(nn.GroupNorm, layers.GroupNorm, layers.GroupNorm1, layers.GroupNormAct),
        *(norm_act.GroupNorm1Act, nn.BatchNorm2d, layers.BatchNormAct2d),
    )
}


class FunctionalNorm(nn.Module):
    """Stands in for a norm layer of any kind, by calling a copy that holds the pass's values."""

    def __init__(self, original: Any, index: int) -> None:
        super().__init__()
        self.original = original
        self.offset = 2 * index

    def __getattr__(self, name: str) -> Any:
        """A network may read its layers' values by itself, as `nn.TransformerEncoderLayer` does."""
        if name in ("weight", "bias") and (now := _current_pass()):
            values = now.norms[self.offset + (name == "bias")]
            return values.view(getattr(self.original, name).shape) if values.numel() else None
        if name in ("weight", "bias", "eps", "normalized_shape"):
            return getattr(self.original, name)
        return super().__getattr__(name)

    def forward(self, x: Tensor, *more: Any, **options: Any) -> Any:
        layer = copy(self.original)
        vars(layer).update(weight=self.weight, bias=self.bias)
        return layer.forward(x.float(), *more, **options)


class FrozenNorm(FunctionalNorm):
    """Frozen BatchNorm keeps the source's statistics, and its scale and shift adapt."""

    def forward(self, x: Tensor) -> Tensor:
        layer = self.original
        mean, variance, eps = layer.running_mean, layer.running_var, getattr(layer, "eps", 1e-5)
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=eps)


class PlainNorm(FunctionalNorm):
    """LayerNorm, GroupNorm or BatchNorm. Each row of a batch may have its own scale and shift."""

    def __init__(self, original: Any, index: int, statistics_index: int) -> None:
        super().__init__(original, index)
        self.statistics_offset = 2 * statistics_index

    def forward(self, x: Tensor) -> Tensor:
        layer, now = self.original, _current_pass()
        assert now is not None, "a model's network runs only inside `TorchBackend.using`"
        scale, shift = now.norms[self.offset : self.offset + 2]
        channels_first = isinstance(layer, CHANNELS_FIRST)
        x = x.movedim(1, -1) if channels_first else x
        is_folded = now.is_folded and isinstance(layer, nn.BatchNorm2d)
        if scale.ndim == 1 and not is_folded:
            x = self._normalise(x, scale, shift, now)
        else:
            shape = [-1] + [1] * (x.ndim - 1)
            shape[-1 if isinstance(layer, nn.LayerNorm) else 1] = len(layer.weight)
            x = x if is_folded else self._normalise(x, None, None, now)
            x = torch.addcmul(shift.view(shape), x, scale.view(shape))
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
        if not now.measuring or x.numel() == x.shape[1]:  # one value has no variance
            return F.batch_norm(x, mean, variance, scale, shift, eps=layer.eps)
        # Torch moves `mean` and `variance` toward the batch's by the momentum, in place.
        if now.prior_frames:
            own_share = len(x) / (len(x) + now.prior_frames)
            F.batch_norm(x.detach(), mean, variance, training=True, momentum=own_share)
        return F.batch_norm(x, mean, variance, scale, shift, not now.prior_frames, 1.0, layer.eps)


class Norms:
    """Swaps a network's norm layers for `FunctionalNorm`s, and keeps their values in two groups."""

    def __init__(self, network: nn.Module) -> None:
        found, early = find_norms(network), early_norms(network)
        if not early and not isinstance(network, Adapter):  # that is served without learning
            raise ModelError(
                "the model has nothing to adapt: M2A trains the scale and shift of norm layers, "
                "such as LayerNorm or BatchNorm, and it has none"
            )
        self.names = early + [name for name in found if name not in early]
        self.all_plain = all(map(_is_plain, found.values()))
        self._measured = [name for name in self.names if _has_statistics(found[name])]
        nothing = next(iter(network.state_dict().values()), torch.empty(0))
        nothing = nothing.new_empty(0, dtype=torch.float32)
        places = defaultdict(list)  # a network may use one layer in several
        for place, module in network.named_modules(remove_duplicate=False):
            places[module].append(place)
        values: list[Tensor] = []
        statistics: list[Tensor] = []
        for index, name in enumerate(self.names):
            layer = found[name]
            if getattr(layer, "eps", None) == 0:
                layer.eps = LEAST_EPS
            for place in places[layer]:
                network.set_submodule(place, _stand_in(layer, index, len(statistics) // 2))
            values += [nothing if t is None else t.flatten() for t in _scale_and_shift(layer)]
            if name in self._measured:
                statistics += [layer.running_mean, layer.running_var]
        self._eps = [found[name].eps for name in self._measured]
        self.statistics_sizes = [len(value) for value in statistics]
        self.source = torch.cat([nothing, *values]).detach()
        self.source_statistics = torch.cat([nothing, *statistics])
        self._frozen = {EARLY_NORMS: values[: 2 * len(early)], LATE_NORMS: values[2 * len(early) :]}
        self._sizes = {name: [len(part) for part in parts] for name, parts in self._frozen.items()}
        self.early = sum(self._sizes[EARLY_NORMS])  # how many values that group has
        self.groups = dict(zip(NORM_GROUPS, self.source.tensor_split([self.early]), strict=True))

    def folded(self, each: Sequence[Weights]) -> np.ndarray:
        """A row of all layers' values for each. BatchNorm is then only a scale and a shift."""
        groups = (its.parameters.get(*group) for its in each for group in self.groups.items())
        values = torch.cat(list(groups)).numpy().reshape(len(each), -1)
        for own, weights in zip(values, each, strict=True):
            if self._measured and weights.statistics is not None:
                (scales, shifts), (means, variances), eps = self._batch_norm_places
                statistics = weights.statistics.numpy()
                own[scales] /= np.sqrt(statistics[variances] + eps)
                own[shifts] -= statistics[means] * own[scales]
        return values

    @cached_property
    def _batch_norm_places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of their scales and shifts, and of their means and variances; and each one's eps."""
        values = self.per_layer({FOLDED_NORMS: torch.arange(len(self.source))})
        statistics = torch.arange(len(self.source_statistics)).split(self.statistics_sizes)
        indices = [2 * self.names.index(name) for name in self._measured]
        return (
            np.stack([torch.cat([values[index + side] for index in indices]) for side in (0, 1)]),
            np.stack([torch.cat(statistics[side::2]) for side in (0, 1)]),
            np.repeat(np.array(self._eps, np.float32), self.statistics_sizes[::2]),
        )

    def per_layer(self, parameters: Parameters) -> list[Tensor]:
        """Each layer's scale and shift."""
        if FOLDED_NORMS in parameters:
            return list(parameters[FOLDED_NORMS].split([*chain(*self._sizes.values())], -1))
        values: list[Tensor] = []
        for name, frozen in self._frozen.items():
            given = parameters.get(name) if frozen else None
            values += frozen if given is None else given.split_with_sizes(self._sizes[name], dim=-1)
        return values

    def write(self, weights: Weights, network: nn.Module) -> None:
        """Fold norm values into an ordinary copy of the network."""
        targets = [t for name in self.names for t in _scale_and_shift(network.get_submodule(name))]
        for target, values in zip(targets, self.per_layer(weights.parameters), strict=True):
            if target is not None:
                target.data.copy_(values.view_as(target))
        batch_norms: list[Any] = [network.get_submodule(name) for name in self._measured]
        kept = [t for layer in batch_norms for t in (layer.running_mean, layer.running_var)]
        if kept and weights.statistics is not None:
            for buffer, values in zip(
                kept, weights.statistics.split(self.statistics_sizes), strict=True
            ):
                buffer.copy_(values)

    @contextmanager
    def bind(self, weights: Weights) -> Iterator[tuple[Tensor, ...]]:
        """Passes inside this block use `weights`. Yields the statistics that they use."""
        measuring = weights.statistics is None
        vector = self.source_statistics if weights.statistics is None else weights.statistics
        statistics = vector.split(self.statistics_sizes) if len(vector) else ()
        if measuring:
            statistics = tuple(part.clone() for part in statistics)
        paused, norms = _current_pass(), self.per_layer(weights.parameters)
        is_folded = FOLDED_NORMS in weights.parameters
        _running.current = _Pass(norms, statistics, measuring, weights.prior_frames, is_folded)
        try:
            yield statistics
        finally:
            _running.current = paused


def _stand_in(layer: Any, index: int, statistics_index: int) -> FunctionalNorm:
    if _is_plain(layer):
        return PlainNorm(layer, index, statistics_index)
    frozen = type(layer).__name__.endswith("FrozenBatchNorm2d")
    return FrozenNorm(layer, index) if frozen else FunctionalNorm(layer, index)


def _is_plain(layer: Any) -> bool:
    if type(layer).forward not in PLAIN_FORWARDS or layer.bias is None or layer.weight.ndim > 1:
        return False
    return isinstance(layer, nn.LayerNorm | nn.GroupNorm) or _has_statistics(layer)


def _has_statistics(layer: Any) -> bool:
    plain = isinstance(layer, nn.BatchNorm2d) and type(layer).forward in PLAIN_FORWARDS
    return plain and layer.running_mean is not None


def _scale_and_shift(layer: Any) -> tuple[Tensor, Tensor | None]:
    return layer.weight, getattr(layer, "bias", None)
