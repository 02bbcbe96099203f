"""VDP (Gan et al., 2023): two pixel prompts, one of which holds on to what earlier domains taught.

Its authors published no code, so the sizes, the rates and the form of the penalty are ours.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.augment import augment
from m2a.adapt.baselines.gradients import mean_gradient, measure_statistics
from m2a.adapt.baselines.teacher import MeanTeacher, followed
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.parameters import Parameters
from m2a.models.passes import Work

PROMPT_SIDE = 3 / 4  # of the frame's; the two prompts lie in opposite corners
DAMPING = 0.01  # keeps a value that has hardly moved from seeming all-important


@dataclass(frozen=True, kw_only=True)
class VDPSettings(CoreSettings):
    vdp_teacher_momentum: float = setting(0.99, "the teacher's decay", ge=0, le=1)
    vdp_penalty: float = setting(1.0, "weight of holding on to earlier domains", ge=0, le=1000)
    vdp_jump: float = setting(0.25, "change of confidence that starts a domain", ge=0, le=1)


class VDP(MeanTeacher):
    Settings = VDPSettings
    defaults: ClassVar = {"learning_rate": 0.01}
    trains_norms = False

    def added_parameters(self, model: Model) -> Parameters:
        shape = 3, *(round(PROMPT_SIDE * side) for side in model.preprocessing.size)
        return {"specific": torch.zeros(shape), "agnostic": torch.zeros(shape)}

    def start(self, model: Model, settings: VDPSettings) -> Tensors:
        tensors = super().start(model, settings)
        blank = tensors["weights"][self.parameters(model, settings).span("agnostic")]
        return tensors | {
            "anchor": blank,  # the agnostic prompt as the last domain left it
            "credit": blank,  # how much each of its values has lowered the loss since
            "importance": blank,
            "confidence": blank.new_zeros(()),  # of the last batch
        }

    def forward(self, network: Any, images: Tensor, parameters: Parameters) -> Any:
        specific, agnostic = parameters["specific"], parameters["agnostic"]
        tall, wide = (images.shape[side] - specific.shape[side] for side in (-2, -1))
        prompt = F.pad(specific, (0, wide, 0, tall)) + F.pad(agnostic, (wide, 0, tall, 0))
        return network(images + prompt)

    def step(self, tensors: Tensors, batch: Batch[VDPSettings]) -> Work[Tensors]:
        model, settings, before = batch.model, batch.settings, tensors["weights"]
        targets, own = (yield from batch.logits(tensors["teacher"])), batch.groups.span("agnostic")
        confidence, last = model.task.confidence(targets).mean(), tensors["confidence"]
        if last > 0 and (confidence - last).abs() > settings.vdp_jump:
            tensors = tensors | end_domain(tensors, before[own])
        loss, view = model.task.learning.cross_entropy, augment(batch.frames, batch.random)
        gradient = yield from mean_gradient(batch, before, loss, view, targets)
        yield from measure_statistics(batch, tensors["teacher"])
        stiffness, penalised = 2 * settings.vdp_penalty * tensors["importance"], gradient.clone()
        penalised[own] += stiffness * (before[own] - tensors["anchor"])
        tensors = optimizers.step(tensors, penalised, settings)
        after = tensors["weights"]
        return tensors | {
            "teacher": followed(tensors["teacher"], after, settings.vdp_teacher_momentum),
            "credit": tensors["credit"] - gradient[own] * (after[own] - before[own]),
            "confidence": confidence,
        }

    def cost(self, settings: VDPSettings) -> int:
        return 3


def end_domain(tensors: Tensors, agnostic: Tensor) -> Tensors:
    """Importance grows as in synaptic intelligence (Zenke et al., 2017)."""
    earned = tensors["credit"].relu() / ((agnostic - tensors["anchor"]).square() + DAMPING)
    return {
        "anchor": agnostic,
        "credit": torch.zeros_like(agnostic),
        "importance": tensors["importance"] + earned,
    }
