"""ROID (Marsden et al., 2024): learn from sure, varied frames, and lean to the batch's classes."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.losses import entropy, symmetric_cross_entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch
from m2a.methods.rivals.augment import augmented
from m2a.models.model import Model
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings

TEMPERATURE = 1 / 3
USUAL_MOMENTUM = 0.9
BACK_TO_SOURCE = 0.01
MOST_PROBABLE = 0.99


class ROID(Method):
    defaults: ClassVar[dict[str, Any]] = {
        "layers": "all",
        "optimizer": "sgd",
        "learning_rate": 2.5e-4,
    }
    segments = False

    def start(self, model: Model, settings: Settings) -> Tensors:
        uniform = model.source.values.new_full([len(model.labels)], 1 / len(model.labels))
        return super().start(model, settings) | {"usual": uniform}

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        logits = yield from batch.logits(tensors["weights"])
        views = [batch.frames, augmented(batch.frames, batch.random, degrade=False)]
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"], _term, views, weighting_of(logits, tensors["usual"])
        )
        tensors = descend(tensors, gradient, batch.settings)
        source = batch.model.source_like(tensors["weights"])
        return tensors | {
            "weights": tensors["weights"].lerp(source, BACK_TO_SOURCE),
            "usual": logits.softmax(1).mean(0).lerp(tensors["usual"], USUAL_MOMENTUM),
        }

    def cost(self, settings: Settings) -> int:
        return 4

    def corrected(self, logits: Tensor) -> Tensor:
        """Logits times the batch's smoothed prior, scaled so that an even one changes nothing."""
        prior = logits.softmax(1).mean(0)
        smoothed = prior + 1 / min(logits.shape) / prior.max()
        return logits * smoothed / smoothed.mean()


def weighting_of(logits: Tensor, usual: Tensor) -> Tensor:
    diversity = _from_0_to_1(1 - F.cosine_similarity(logits.softmax(1), usual[None]))
    certainty = _from_0_to_1(-entropy(logits))
    kept = diversity >= diversity.mean()
    return kept * (diversity * certainty / TEMPERATURE).exp() / len(logits)


def soft_likelihood_ratio(logits: Tensor) -> Tensor:
    p = logits.softmax(1).clamp(max=MOST_PROBABLE)
    return -(p * (p / (1 - p) + 1e-5).log()).sum(1)


def _term(logits: Tensor, augmented_logits: Tensor) -> Tensor:
    return soft_likelihood_ratio(logits) + symmetric_cross_entropy(augmented_logits, logits)


def _from_0_to_1(values: Tensor) -> Tensor:
    """Equal values, as of one frame or identical ones, are all 0 rather than 0/0."""
    return (values - values.min()) / (values.max() - values.min()).clamp(min=torch.finfo().eps)
