"""RDumb (Press et al., 2023): the entropy of sure, unusual frames, and a reset now and then."""

import math
from typing import ClassVar

import torch.nn.functional as F
from torch import Tensor

from m2a.losses import entropy
from m2a.methods.base import Method
from m2a.methods.batch import Batch, mean_over
from m2a.methods.rivals.tent import Tent
from m2a.models.model import Model
from m2a.optimizers import Tensors, descend
from m2a.passes import Work
from m2a.settings import Settings

SURE_ENTROPY = 0.4  # of ln K
USUAL_MOMENTUM = 0.9
STEPS_TO_RESET = 1000


class RDumb(Method):
    defaults: ClassVar = Tent.defaults | {"learning_rate": 2.5e-4}
    segments = False

    def start(self, model: Model, settings: Settings) -> Tensors:
        zeros = model.source.values.new_zeros
        return super().start(model, settings) | {
            "usual": zeros(len(model.labels)),
            "age": zeros(()),
        }

    def step(self, tensors: Tensors, batch: Batch) -> Work[Tensors]:
        tensors = tensors | {"age": tensors["age"] + 1}
        if tensors["age"] >= STEPS_TO_RESET:
            return self.start(batch.model, batch.settings)
        logits, usual = (yield from batch.logits(tensors["weights"])), tensors["usual"]
        if not (weighting := weighting_of(logits, usual)).any():
            return tensors
        gradient, _ = yield from batch.weighted_gradient(
            tensors["weights"], entropy, [batch.frames], weighting
        )
        seen = logits[weighting > 0].softmax(1).mean(0)
        usual = seen.lerp(usual, USUAL_MOMENTUM) if usual.any() else seen
        return descend(tensors, gradient, batch.settings) | {"usual": usual}


def weighting_of(logits: Tensor, usual: Tensor) -> Tensor:
    classes = logits.shape[1]
    room = SURE_ENTROPY * math.log(classes) - entropy(logits)
    # Among few classes, every answer resembles the mean answer.
    unusual = F.cosine_similarity(logits.softmax(1), usual[None]) < (0.4 if classes < 100 else 0.05)
    return mean_over((room > 0) & unusual) * room.exp()
