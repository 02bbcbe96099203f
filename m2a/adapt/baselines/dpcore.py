"""DPCore (Zhang et al., 2025): a coreset of prompts, blended for a known domain, or else grown."""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.alignment import Aligning, misalignment, moments, source_moments
from m2a.adapt.baselines.gradients import joint_gradient, values_of
from m2a.adapt.baselines.vit_parts import class_features, embed
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.parameters import Forward, Parameters
from m2a.models.passes import Work
from m2a.models.vit import token_size

PROMPT_TOKENS = 8
CAPACITY = 32  # of the coreset; past it, a new entry replaces the nearest
TEMPERATURE = 3
FOLLOWING = 0.999  # how far an entry with all of the weight moves to a batch


@dataclass(frozen=True, kw_only=True)
class DPCoreSettings(CoreSettings):
    dpcore_known_ratio: float = setting(0.8, "share of the loss that a blend may leave", ge=0, le=2)
    dpcore_new_steps: int = setting(50, "gradient steps for a new prompt", ge=1, le=50)


class DPCore(Aligning):
    Settings = DPCoreSettings
    defaults: ClassVar = {"optimizer": "adamw", "learning_rate": 0.1, "weight_decay": 0.01}
    descends = False  # it jumps from one prompt to another

    def added_parameters(self, model: Model) -> Parameters:
        vit: Any = model.backend.network
        limit = (6 / (3 * token_size(model.backend.network) ** 2 + vit.embed_dim)) ** 0.5
        draws = torch.rand(PROMPT_TOKENS, vit.embed_dim, generator=torch.Generator().manual_seed(0))
        return {"prompt": limit * (2 * draws - 1)}

    def start(self, model: Model, settings: DPCoreSettings) -> Tensors:
        prompt = self.parameters(model, settings).source
        return {
            "weights": prompt,  # the one that answers
            "prompts": prompt.new_zeros(CAPACITY, len(prompt)),
            "keys": prompt.new_zeros(CAPACITY, *source_moments(model).shape),
            "held": torch.zeros(CAPACITY, dtype=torch.bool),
        }

    def forward_for(self, settings: DPCoreSettings, tensors: Tensors) -> Forward | None:
        return _logits if tensors["held"].any() else None

    def step(self, tensors: Tensors, batch: Batch[DPCoreSettings]) -> Work[Tensors]:
        settings, prompts, keys = batch.settings, tensors["prompts"], tensors["keys"]
        loss = partial(misalignment, source_moments(batch.model), 1.0)
        plain = yield from values_of(batch, None, _features, batch.frames)
        key, held = moments(plain), tensors["held"]
        distances = torch.linalg.vector_norm(keys - key, dim=2).sum(1)
        if held.any():
            shares = blend_shares(distances, held.to(keys.device))
            blend = shares @ prompts
            gradient, found = yield from joint_gradient(batch, blend, _features, loss)
            if (left := loss(found)) < settings.dpcore_known_ratio * loss(plain):
                batch.losses = {"total": left}
                fresh = optimizers.init_state(blend, settings)
                prompt = optimizers.step(fresh, gradient, settings)["weights"]
                return tensors | {
                    "weights": prompt,
                    "prompts": prompts.lerp(prompt, FOLLOWING * shares[:, None]),
                    "keys": keys.lerp(key, FOLLOWING * shares[:, None, None]),
                }

        new = optimizers.init_state(batch.groups.source, settings)
        for _ in range(settings.dpcore_new_steps):
            gradient, found = yield from joint_gradient(batch, new["weights"], _features, loss)
            new = optimizers.step(new, gradient, settings)
        batch.losses = {"total": loss(found)}
        slot = int(distances.argmin() if held.all() else held.int().argmin())
        prompts, keys, held = prompts.clone(), keys.clone(), held.clone()
        prompts[slot], keys[slot], held[slot] = new["weights"], key, True
        return {"weights": new["weights"], "prompts": prompts, "keys": keys, "held": held}

    def cost(self, settings: DPCoreSettings) -> int:
        return 1 + 3 * (1 + settings.dpcore_new_steps)


def blend_shares(distances: Tensor, held: Tensor) -> Tensor:
    return F.softmin(distances.where(held, torch.inf) / TEMPERATURE, 0)


def _features(vit: Any, images: Tensor, parameters: Parameters) -> Tensor:
    tokens = embed(vit, images)
    if "prompt" in parameters:
        prompt = parameters["prompt"].expand(tokens.shape[0], -1, -1)
        tokens = torch.cat([tokens[:, :1], prompt, tokens[:, 1:]], 1)
    return class_features(vit, tokens)


def _logits(vit: Any, images: Tensor, parameters: Parameters) -> Any:
    return vit.head(_features(vit, images, parameters))
