"""REM (Han et al., 2025): drop the most attended tokens, and rank the views' entropies."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from torch import Tensor, nn

from m2a import optimizers
from m2a.errors import SettingsError
from m2a.methods.batch import Batch
from m2a.methods.m2a import M2A, M2ASettings, objective
from m2a.models.model import Model
from m2a.models.vit import forward_with_attention, reads_class_token
from m2a.optimizers import Tensors
from m2a.runtime.passes import Work


class REM(M2A):
    defaults: ClassVar = {"entropy_weight": 0.0, "ranking_weight": 1.0}
    masks = False  # it drops tokens

    def start(self, model: Model, settings: M2ASettings) -> Tensors:
        if not reads_class_token(model.network):
            raise SettingsError(
                "method rem follows the class token's attention, so it needs a ViT classifier"
            )
        return super().start(model, settings)

    def step(self, tensors: Tensors, batch: Batch[M2ASettings]) -> Work[Tensors]:
        settings = batch.settings
        gradient = yield from batch.gradient(
            tensors["weights"],
            lambda images: [images] * settings.views,
            partial(objective, batch.model.task, settings),
            partial(_with_fewer_tokens, settings.mask_step),
            settings.views,
        )
        return optimizers.step(tensors, gradient, settings)


def least_attended(attention: Tensor, dropped_share: float) -> Tensor:
    """The indices of the tokens that stay, for each frame."""
    count = int(round(attention.shape[1] * (1 - dropped_share), 6))
    return attention.topk(count, largest=False).indices


def _with_fewer_tokens(step: float, network: nn.Module, views: Sequence[Tensor]) -> list[Tensor]:
    whole, attention = forward_with_attention(network, views[0])
    kept = [least_attended(attention, t * step) for t in range(1, len(views))]
    pairs = zip(views[1:], kept, strict=True)
    return [whole, *(forward_with_attention(network, *pair)[0] for pair in pairs)]
