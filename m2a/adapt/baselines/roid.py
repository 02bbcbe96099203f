"""ROID (Marsden et al., 2024): learn from confident, diverse frames; correct the class prior."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.augment import augment
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import weighted_gradient
from m2a.adapt.baselines.published import TASK, toolkit_optimizer
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.passes import Work
from m2a.tasks.losses import symmetric_cross_entropy

USUAL_MOMENTUM = 0.9
MOST_PROBABLE = 0.99


@dataclass(frozen=True, kw_only=True)
class ROIDSettings(CoreSettings):
    roid_temperature: float = setting(1 / 3, "lower weighs the best frames more", ge=0.02, le=100)
    roid_source_share: float = setting(0.01, "decay to the source in each step", ge=0, le=1)


class ROID(Baseline):
    Settings = ROIDSettings
    defaults: ClassVar = {"layers": "all", "optimizer": "sgd", "learning_rate": 2.5e-4}
    needs_classifier = True

    def defaults_for(self, model: Model, given: Collection[str]) -> dict[str, Any]:
        return self.defaults | toolkit_optimizer(model, given)

    def start(self, model: Model, settings: ROIDSettings) -> Tensors:
        uniform = torch.full([len(model.labels)], 1 / len(model.labels), device=model.device)
        return super().start(model, settings) | {"usual": uniform}

    def step(self, tensors: Tensors, batch: Batch[ROIDSettings]) -> Work[Tensors]:
        logits = yield from batch.logits(tensors["weights"])
        views = [batch.frames, augment(batch.frames, batch.random, degrade=False)]
        weighting = frame_weights(logits, tensors["usual"], batch.settings)
        gradient, _ = yield from weighted_gradient(
            batch, tensors["weights"], _term, views, weighting
        )
        tensors = optimizers.step(tensors, gradient, batch.settings)
        weights = tensors["weights"].lerp(batch.groups.source, batch.settings.roid_source_share)
        usual = TASK.probabilities(logits).mean(0).lerp(tensors["usual"], USUAL_MOMENTUM)
        return tensors | {"weights": weights, "usual": usual}

    def cost(self, settings: ROIDSettings) -> int:
        return 4

    def step_rows(self, settings: ROIDSettings, frames: int) -> int:
        return 2 * frames

    def corrected(self, logits: Tensor) -> Tensor:
        """Logits times the batch's smoothed prior, scaled so that an even one changes nothing."""
        prior = TASK.probabilities(logits).mean(0)
        smoothed = prior + 1 / min(logits.shape) / prior.max()
        return logits * smoothed / smoothed.mean()


def frame_weights(logits: Tensor, usual: Tensor, settings: ROIDSettings) -> Tensor:
    diversity = _from_0_to_1(1 - F.cosine_similarity(TASK.probabilities(logits), usual[None]))
    certainty = _from_0_to_1(-TASK.learning.entropy(logits))
    kept = diversity >= diversity.mean()
    return kept * (diversity * certainty / settings.roid_temperature).exp() / len(logits)


def soft_likelihood_ratio(logits: Tensor) -> Tensor:
    p = TASK.probabilities(logits).clamp(max=MOST_PROBABLE)
    return -(p * (p / (1 - p) + 1e-5).log()).sum(1)


def _term(logits: Tensor, augmented_logits: Tensor) -> Tensor:
    return soft_likelihood_ratio(logits) + symmetric_cross_entropy(augmented_logits, logits)


def _from_0_to_1(values: Tensor) -> Tensor:
    """Equal values, as of one frame or identical ones, are all 0 rather than 0/0."""
    return (values - values.min()) / (values.max() - values.min()).clamp(min=torch.finfo().eps)
