"""RDumb (Press et al., 2023): the entropy of confident, unusual frames, with periodic resets."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import mean_over, weighted_gradient
from m2a.adapt.baselines.published import TASK
from m2a.adapt.baselines.tent import Tent
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.passes import Work

USUAL_MOMENTUM = 0.9


@dataclass(frozen=True, kw_only=True)
class RDumbSettings(CoreSettings):
    rdumb_entropy_margin: float = setting(0.4, "entropy limit, as a share of ln K", ge=0, le=1)
    rdumb_reset_steps: int = setting(1000, "steps between two resets", ge=1, le=1_000_000)


class RDumb(Baseline):
    Settings = RDumbSettings
    defaults: ClassVar = Tent.defaults | {"learning_rate": 2.5e-4}
    needs_classifier = True

    def start(self, model: Model, settings: RDumbSettings) -> Tensors:
        usual = torch.zeros(len(model.labels), device=model.device)
        return super().start(model, settings) | {"usual": usual, "age": usual.new_zeros(())}

    def step(self, tensors: Tensors, batch: Batch[RDumbSettings]) -> Work[Tensors]:
        tensors = tensors | {"age": tensors["age"] + 1}
        if tensors["age"] >= batch.settings.rdumb_reset_steps:
            return self.reset(batch)
        logits, usual = (yield from batch.logits(tensors["weights"])), tensors["usual"]
        if not (weighting := frame_weights(logits, usual, batch.settings)).any():
            return tensors
        gradient, _ = yield from weighted_gradient(
            batch, tensors["weights"], TASK.learning.entropy, [batch.frames], weighting
        )
        seen = TASK.probabilities(logits[weighting > 0]).mean(0)
        usual = seen.lerp(usual, USUAL_MOMENTUM) if usual.any() else seen
        return optimizers.step(tensors, gradient, batch.settings) | {"usual": usual}


def frame_weights(logits: Tensor, usual: Tensor, settings: RDumbSettings) -> Tensor:
    classes = logits.shape[1]
    room = settings.rdumb_entropy_margin * math.log(classes) - TASK.learning.entropy(logits)
    # Among few classes, every answer resembles the mean answer.
    similarity = F.cosine_similarity(TASK.probabilities(logits), usual[None])
    unusual = similarity < (0.4 if classes < 100 else 0.05)
    return mean_over((room > 0) & unusual) * room.exp()
