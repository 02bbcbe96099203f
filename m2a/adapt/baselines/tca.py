"""TCA (Wang et al., 2025): a CLIP condenses its tokens, and remembers each class's best frames."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.condensing import condensed_pass
from m2a.adapt.baselines.gradients import values_of
from m2a.adapt.baselines.published import TASK
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.errors import SettingsError
from m2a.models.heads import head_of
from m2a.models.model import Model
from m2a.models.parameters import Forward, Parameters
from m2a.models.passes import Work
from m2a.models.zero_shot import ZeroShotHead

ENTRIES = 3  # for each class
LAYER_SCALE = 0.1  # the lower, the more the last blocks count in a likeness


@dataclass(frozen=True, kw_only=True)
class TCASettings(CoreSettings):
    tca_dropped_share: float = setting(
        0.035, "tokens that each of three blocks drops", ge=0, le=0.25
    )
    tca_weight: float = setting(3.0, "most that a remembered frame adds to a logit", ge=0, le=100)
    tca_sharpness: float = setting(5.0, "how fast that falls with unlikeness", ge=0, le=40)


class TCA(Baseline):
    """It trains nothing. Its weights are the reservoir: frames' class tokens after each block."""

    Settings = TCASettings
    losses = ()
    descends = False
    trains_norms = False

    def check(self, name: str, model: Model) -> None:
        if not isinstance(head_of(model.backend.network), ZeroShotHead):
            raise SettingsError(f"method {name} needs a CLIP, served with --labels")

    def added_parameters(self, model: Model) -> Parameters:
        vit: Any = model.backend.network
        return {
            "reservoir": torch.zeros(len(model.labels), ENTRIES, len(vit.blocks), vit.embed_dim)
        }

    def start(self, model: Model, settings: TCASettings) -> Tensors:
        return {
            "weights": self.parameters(model, settings).source,
            "entropies": torch.zeros(len(model.labels), ENTRIES),
            "held": torch.zeros(len(model.labels), ENTRIES, dtype=torch.bool),
        }

    def forward_for(self, settings: TCASettings, tensors: Tensors) -> Forward:
        return partial(_answer, settings, _has_anchors(tensors))

    def step(self, tensors: Tensors, batch: Batch[TCASettings]) -> Work[Tensors]:
        if tensors["weights"] is not batch.answered_by:  # a further step would store frames twice
            return tensors
        forward = partial(_logits_and_tokens, batch.settings, _has_anchors(tensors))
        found = yield from values_of(batch, tensors["weights"], forward, batch.frames)
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        reservoir = batch.groups.unpack(tensors["weights"])["reservoir"]
        entropies, held = tensors["entropies"], tensors["held"]
        logits = found[:, : len(reservoir)].cpu()
        arrivals = found[:, len(reservoir) :].unflatten(1, reservoir.shape[2:])
        classes, doubts = TASK.classes(logits).tolist(), TASK.learning.entropy(logits)
        for tokens, index, entropy in zip(arrivals, classes, doubts, strict=True):
            slot = int(held[index].int().argmin())
            if held[index].all():
                candidates = torch.cat([reservoir[index], tokens[None]]).cpu()
                slot = least_useful(candidates, torch.cat([entropies[index], entropy[None]]))
            if slot < ENTRIES:
                reservoir[index, slot], entropies[index, slot] = tokens, entropy
                held[index, slot] = True
        return tensors

    def cost(self, settings: TCASettings) -> int:
        return 1


def least_useful(entries: Tensor, entropies: Tensor) -> int:
    """The entry of one class that is most unsure, and most like the others."""
    units = F.normalize(entries.mean(1))
    return int((entropies + ((units @ units.T).sum(1) - 1) / (len(units) - 1)).argmax())


def bonus(tokens: Tensor, reservoir: Tensor, settings: TCASettings) -> Tensor:
    """What each frame's likeness to each class's entries adds to its logit."""
    depth = tokens.shape[1]
    shares = [math.exp(block / max(depth - 1, 1) / LAYER_SCALE) for block in range(depth)]
    weighted = F.normalize(tokens, dim=2) * tokens.new_tensor(shares)[:, None] / sum(shares)
    likeness = torch.einsum("fbc,kebc->fke", weighted, F.normalize(reservoir, dim=3)).float()
    votes = (-settings.tca_sharpness * (1 - likeness)).exp() * _filled(reservoir)
    return settings.tca_weight * votes.sum(2)


def _filled(reservoir: Tensor) -> Tensor:
    """(classes, entries). A pass reads this off the reservoir, since `held` stays on the host."""
    return reservoir[:, :, 0].abs().sum(2) > 0


def _has_anchors(tensors: Tensors) -> bool:
    return bool(tensors["held"].sum(1).min() >= 2)


def _pass(
    settings: TCASettings, anchored: bool, vit: Any, images: Tensor, parameters: Parameters
) -> tuple[Tensor, Tensor]:
    reservoir, anchors = parameters["reservoir"], None
    if anchored:
        counts = _filled(reservoir).sum(1).clamp(min=1)
        anchors = reservoir.sum(1) / counts[:, None, None]
    return condensed_pass(vit, images, settings.tca_dropped_share, anchors)


def _answer(
    settings: TCASettings, anchored: bool, vit: Any, images: Tensor, parameters: Parameters
) -> Tensor:
    logits, tokens = _pass(settings, anchored, vit, images, parameters)
    return logits + bonus(tokens, parameters["reservoir"], settings)


def _logits_and_tokens(*arguments: Any) -> Tensor:
    logits, tokens = _pass(*arguments)
    return torch.cat([logits, tokens.flatten(1)], 1)
