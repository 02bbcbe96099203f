"""Mask to Adapt: algorithm 1 of the paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.batch import Batch, Losses
from m2a.adapt.masks import Masker, MaskSettings
from m2a.adapt.method import Method
from m2a.adapt.optimizers import Tensors
from m2a.adapt.tokens import with_fewer_tokens
from m2a.base_settings import setting
from m2a.models.passes import Work
from m2a.models.vit import reads_class_token, token_size
from m2a.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class M2ASettings(MaskSettings):
    consistency_weight: float = setting(1.0, "weight of equation 1; 0 is off", ge=0, le=100)
    entropy_weight: float = setting(1.0, "weight λ of equation 2; 0 is off", ge=0, le=100)
    ranking_weight: float = setting(0.0, "weight of REM's ranking loss; 0 is off", ge=0, le=100)


class M2A(Method):
    Settings = M2ASettings
    losses = ("consistency", "entropy", "ranking")
    masks = True

    def step(self, tensors: Tensors, batch: Batch[M2ASettings]) -> Work[Tensors]:
        settings = batch.settings
        masker = Masker(settings, batch.random, token_size(batch.model.backend.network))
        loss = partial(objective, batch.model.task, settings)
        make_views, route = masker.views, None
        if self.drops_tokens(batch):  # a ViT's views are masked on their way through the network
            make_views = partial(_repeated, settings.views)
            route = partial(with_fewer_tokens, masker)
        weights = tensors["weights"]
        gradient = yield from batch.gradient(weights, make_views, loss, route, settings.views)
        return optimizers.step(tensors, gradient, settings)

    def drops_tokens(self, batch: Batch[M2ASettings]) -> bool:
        return batch.settings.family == "token" and reads_class_token(batch.model.backend.network)

    def cost(self, settings: M2ASettings) -> int:
        return 2 * settings.views

    def step_rows(self, settings: M2ASettings, frames: int) -> int:
        return settings.views * frames


def objective(task: Task, settings: M2ASettings, views: Sequence[Tensor]) -> tuple[Tensor, Losses]:
    consistency = task.learning.consistency_loss(views)  # equation 1
    entropy = task.learning.entropy_loss(views)  # equation 2
    ranking = task.learning.ranking_loss(views)
    total = (
        settings.consistency_weight * consistency
        + settings.entropy_weight * entropy
        + settings.ranking_weight * ranking
    )
    return total, {"consistency": consistency, "entropy": entropy, "ranking": ranking}


def _repeated(count: int, images: Tensor) -> list[Tensor]:
    return [images] * count
