"""PAID (Wang et al., 2025): turn and rescale each layer's rows, keeping their angles."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from m2a.adapt import optimizers
from m2a.adapt.baselines.alignment import Aligning, misalignment, source_moments
from m2a.adapt.baselines.gradients import joint_gradient
from m2a.adapt.baselines.published import by_data_set
from m2a.adapt.baselines.vit_parts import class_features, embed, whole_blocks, with_products
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.errors import SettingsError
from m2a.models.model import Model
from m2a.models.parameters import Parameters
from m2a.models.passes import Work

LAYERS = {"qkv": 3, "proj": 1, "fc1": 1, "fc2": 1}  # with the matrices that each holds
EARLY_SHARE = 3 / 4  # of the blocks
MEMORY = 2  # times an ordinary pass's, since its layers' inputs and outputs are kept as well


@dataclass(frozen=True, kw_only=True)
class PAIDSettings(CoreSettings):
    paid_std_weight: float = setting(1.0, "weight of aligning the features' spread", ge=0, le=100)


class PAID(Aligning):
    Settings = PAIDSettings
    defaults: ClassVar = {"learning_rate": 8e-5}

    def check(self, name: str, model: Model) -> None:
        super().check(name, model)
        blocks = whole_blocks(model.backend.network)
        if any(type(block.mlp).__name__ != "Mlp" for block in blocks):
            raise SettingsError(f"method {name} needs a ViT whose MLPs have no gate")

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        imagenet = {"learning_rate": 2e-4, "paid_std_weight": 0}
        return by_data_set(model, cifar10=self.defaults, cifar100=self.defaults, imagenet=imagenet)

    def added_parameters(self, model: Model) -> Parameters:
        """A reflection twice over changes nothing, so the mirrors start in equal pairs."""
        random, groups = torch.Generator().manual_seed(0), {}
        blocks = whole_blocks(model.backend.network)
        blocks = blocks[: math.ceil(EARLY_SHARE * len(blocks))]
        pairs = by_data_set(model, cifar10=14, cifar100=2, imagenet=12) // 2
        for name, matrices in LAYERS.items():
            layers = [getattr(b.mlp if name.startswith("fc") else b.attn, name) for b in blocks]
            shape = len(blocks), matrices, pairs, layers[0].in_features
            mirrors = (2 * torch.rand(shape, generator=random) - 1) / math.sqrt(shape[-1])
            groups[f"{name}_mirrors"] = mirrors.repeat_interleave(2, dim=2)
            groups[f"{name}_lengths"] = torch.stack([_row_lengths(layer) for layer in layers])
        return groups

    def forward(self, vit: Any, images: Tensor, parameters: Parameters) -> Any:
        return vit.head(_features(vit, images, parameters))

    def step(self, tensors: Tensors, batch: Batch[PAIDSettings]) -> Work[Tensors]:
        loss = partial(misalignment, source_moments(batch.model), batch.settings.paid_std_weight)
        gradient, features = yield from joint_gradient(
            batch, tensors["weights"], _features, loss, MEMORY
        )
        batch.losses = {"total": loss(features)}
        return optimizers.step(tensors, gradient, batch.settings)

    def cost(self, settings: PAIDSettings) -> int:
        return 3


def reflections(mirrors: Tensor) -> tuple[Tensor, Tensor]:
    """U and Y, such that the Householder reflections of the rows multiply to I − YᵀU.

    All of them are then applied by two thin products.
    """
    units, rows = F.normalize(mirrors, dim=-1), list[Tensor]()
    for place, unit in enumerate(units.unbind(-2)):
        if rows:  # sums and not products of matrices, which autocast would round
            cosines = (units[..., :place, :] * unit.unsqueeze(-2)).sum(-1, keepdim=True)
            unit = unit - (cosines * torch.stack(rows, -2)).sum(-2)
        rows.append(2 * unit)
    return units, torch.stack(rows, -2)


def _turned(units: Tensor, shifts: Tensor, lengths: Tensor, layer: nn.Linear, x: Tensor) -> Tensor:
    matrices = zip(units, shifts, layer.weight.chunk(len(units)), strict=True)
    y = torch.cat([F.linear(x - x @ u.T @ shift, weight) for u, shift, weight in matrices], -1)
    y = y * (lengths / _row_lengths(layer))
    return y if layer.bias is None else y + layer.bias


def _row_lengths(layer: nn.Linear) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(layer.weight, dim=1, dtype=torch.float32)
    return lengths.clamp(min=1e-12)  # a pruned row has none


def _features(vit: Any, images: Tensor, parameters: Parameters) -> Tensor:
    blocks, whole = list(vit.blocks), whole_blocks(vit)
    by_layer = [
        zip(*reflections(parameters[f"{name}_mirrors"]), parameters[f"{name}_lengths"], strict=True)
        for name in LAYERS
    ]
    for place, layers in enumerate(zip(*by_layer, strict=True)):
        products = {name: partial(_turned, *own) for name, own in zip(LAYERS, layers, strict=True)}
        blocks[place] = with_products(whole[place], products)
    return class_features(vit, embed(vit, images), blocks)
