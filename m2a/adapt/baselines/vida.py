"""ViDA (Liu et al., 2024): adapters of low and high rank, weighed by a mean teacher's doubt."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from m2a.adapt import optimizers
from m2a.adapt.baselines.gradients import summed_gradient, values_of
from m2a.adapt.baselines.published import by_data_set
from m2a.adapt.baselines.teacher import MeanTeacher, augmented_values, followed, restored
from m2a.adapt.baselines.vit_parts import class_features, embed, whole_blocks, with_products
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.parameters import Forward, Parameters
from m2a.models.passes import Work
from m2a.tasks.losses import symmetric_cross_entropy

HIGH_RANK = 128  # the low one is 1; both lie in one matrix, the low one first
ADAPTERS = ("qkv_down", "qkv_up", "proj_down", "proj_up")
VIEWS = 10


@dataclass(frozen=True, kw_only=True)
class ViDASettings(CoreSettings):
    vida_threshold: float = setting(0.05, "uncertainty at which the high rank leads", ge=0, le=10)
    vida_adapter_rate: float = setting(0.1, "the adapters' share of the rate", ge=0, le=100)
    vida_teacher_momentum: float = setting(0.999, "the teacher's decay", ge=0, le=1)
    vida_adapter_momentum: float = setting(0.999, "the decay of its adapters", ge=0, le=1)
    vida_restored_share: float = setting(0.1, "weights reset in each step", ge=0, le=1)


class ViDA(MeanTeacher):
    Settings = ViDASettings
    defaults: ClassVar = {"learning_rate": 1e-4}
    needs_vit = True
    trains_whole_model = True

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        cifar100 = {"learning_rate": 3e-4, "vida_adapter_rate": 1 / 300}
        imagenet = {"optimizer": "sgd", "learning_rate": 5e-7, "vida_adapter_rate": 0.4}
        imagenet |= {"vida_threshold": 0.2, "vida_adapter_momentum": 0.8, "vida_restored_share": 0}
        return by_data_set(model, cifar10=self.defaults, cifar100=cifar100, imagenet=imagenet)

    def added_parameters(self, model: Model) -> Parameters:
        vit: Any = model.backend.network
        depth, width, random = len(vit.blocks), vit.embed_dim, torch.Generator().manual_seed(0)
        spreads = torch.tensor([1.0] + [1 / HIGH_RANK**2] * HIGH_RANK)[:, None]
        downs = spreads * torch.randn(2, depth, len(spreads), width, generator=random)
        ups = [torch.zeros(depth, rows, len(spreads)) for rows in (3 * width, width)]
        return dict(zip(ADAPTERS, (downs[0], ups[0], downs[1], ups[1]), strict=True))

    def start(self, model: Model, settings: ViDASettings) -> Tensors:
        return super().start(model, settings) | {"tilt": torch.zeros((), device=model.device)}

    def forward_for(self, settings: ViDASettings, tensors: Tensors) -> Forward:
        return partial(adapted_logits, tensors["tilt"])

    def step(self, tensors: Tensors, batch: Batch[ViDASettings]) -> Work[Tensors]:
        settings, student, teacher = batch.settings, tensors["weights"], tensors["teacher"]
        forward = self.forward_for(settings, tensors)
        views = yield from augmented_values(teacher, forward, batch, VIEWS)
        tensors = tensors | {"tilt": tilt(views, settings.vida_threshold)}
        forward = self.forward_for(settings, tensors)
        targets = yield from values_of(batch, teacher, forward, batch.frames)

        def terms(vit: Any, images: Tensor, parameters: Parameters, targets: Tensor) -> Tensor:
            logits = forward(vit, images, parameters).float()
            return symmetric_cross_entropy(logits, targets) / len(batch.frames)

        gradient, losses = yield from summed_gradient(batch, student, terms, batch.frames, targets)
        batch.losses = {"total": losses.sum()}
        tensors = optimizers.step(tensors, gradient, settings)
        stepped, own = tensors["weights"], batch.groups.span(*ADAPTERS)
        stepped[own] = student[own].lerp(stepped[own], settings.vida_adapter_rate)
        moved = followed(teacher, stepped, settings.vida_teacher_momentum)
        moved[own] = followed(teacher[own], stepped[own], settings.vida_adapter_momentum)
        weights = restored(stepped, batch, settings.vida_restored_share)
        return tensors | {"teacher": moved, "weights": weights}

    def cost(self, settings: ViDASettings) -> int:
        return VIEWS + 3


def tilt(views: Tensor, threshold: float) -> Tensor:
    """From each view's logits. The high rank is scaled by 1 + this, and the low by 1 − this."""
    uncertainty = 0.1 * views.var(0).mean()
    return torch.where(uncertainty >= threshold, uncertainty, -uncertainty)


def adapted_logits(tilt: Tensor, vit: Any, images: Tensor, parameters: Parameters) -> Tensor:
    scales = torch.cat([(1 - tilt).expand(1), (1 + tilt).expand(HIGH_RANK)])

    def adapted(down: Tensor, up: Tensor, layer: nn.Linear, x: Tensor) -> Any:
        return layer(x) + (x @ down.T * scales) @ up.T

    blocks = [
        with_products(
            block, {"qkv": partial(adapted, *own[:2]), "proj": partial(adapted, *own[2:])}
        )
        for block, *own in zip(whole_blocks(vit), *(parameters[n] for n in ADAPTERS), strict=True)
    ]
    logits: Tensor = vit.head(class_features(vit, embed(vit, images), blocks))
    return logits
