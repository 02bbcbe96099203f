"""Continual-MAE (Liu et al., 2024): mask the least certain tokens, and reconstruct their HOG."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import summed_gradient
from m2a.adapt.baselines.teacher import augmented_values, restored
from m2a.adapt.baselines.vit_parts import embed, encode, whole_blocks
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.model import Model
from m2a.models.parameters import Parameters
from m2a.models.passes import Work
from m2a.tasks.losses import cross_entropy

VIEWS = 10
BINS = 9  # of a histogram of oriented gradients
HOG_VALUES = 3 * BINS * 4  # of a patch: three colours in four cells


@dataclass(frozen=True, kw_only=True)
class ContinualMAESettings(CoreSettings):
    continual_mae_masked_share: float = setting(0.5, "tokens that are masked", ge=0, le=1)
    continual_mae_hog_weight: float = setting(0.5, "weight of the reconstruction", ge=0, le=100)
    continual_mae_restored_share: float = setting(0.01, "weights reset in each step", ge=0, le=1)


class ContinualMAE(Baseline):
    Settings = ContinualMAESettings
    defaults: ClassVar = {"learning_rate": 1e-5}
    needs_vit = True
    trains_whole_model = True

    def added_parameters(self, model: Model) -> Parameters:
        vit: Any = model.backend.network
        decoder = torch.randn(HOG_VALUES, vit.embed_dim, generator=torch.Generator().manual_seed(0))
        return {
            "mask_token": torch.zeros(vit.embed_dim),
            "decoder": 0.02 * decoder,
            "decoder_bias": torch.zeros(HOG_VALUES),
        }

    def step(self, tensors: Tensors, batch: Batch[ContinualMAESettings]) -> Work[Tensors]:
        settings, weights = batch.settings, tensors["weights"]
        views = yield from augmented_values(weights, _token_means, batch, VIEWS)
        masked = most_uncertain(views, settings.continual_mae_masked_share)
        targets = yield from batch.logits(weights)
        terms = partial(_terms, settings.continual_mae_hog_weight, len(targets))
        gradient, losses = yield from summed_gradient(
            batch, weights, terms, batch.frames, masked, targets
        )
        batch.losses = {"total": losses.sum()}
        tensors = optimizers.step(tensors, gradient, settings)
        share = settings.continual_mae_restored_share
        return tensors | {"weights": restored(tensors["weights"], batch, share)}

    def cost(self, settings: ContinualMAESettings) -> int:
        return VIEWS + 2


def most_uncertain(views: Tensor, share: float) -> Tensor:
    """From (views, frames, patches) to a mask of the patches that vary most between views."""
    ranks = views.var(0).argsort(1, descending=True).argsort(1)
    return ranks < int(share * views.shape[2])


def hog(images: Tensor, grid: tuple[int, int]) -> Tensor:
    """(frames, patches, HOG_VALUES): each cell's gradients by direction, scaled to length 1."""
    padded = F.pad(images, (1, 1, 1, 1), mode="reflect")
    # Sobel's filter is a difference along one axis, smoothed along the other.
    across, down = padded[..., 2:] - padded[..., :-2], padded[..., 2:, :] - padded[..., :-2, :]
    across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    bins = (down.atan2(across) / math.pi * BINS).floor().long() % BINS
    votes = F.one_hot(bins, BINS).movedim(-1, 2) * across.hypot(down).unsqueeze(2)
    cells = F.adaptive_avg_pool2d(votes.flatten(1, 2), (2 * grid[0], 2 * grid[1]))
    cells = F.normalize(cells.unflatten(1, (3, BINS)), dim=2).flatten(1, 2)
    return F.pixel_unshuffle(cells, 2).flatten(2).mT


def _token_means(vit: Any, images: Tensor, parameters: Parameters) -> Tensor:
    return encode(vit, embed(vit, images), whole_blocks(vit))[:, vit.num_prefix_tokens :].mean(2)


def _terms(
    hog_weight: float,
    frames: int,
    vit: Any,
    images: Tensor,
    parameters: Parameters,
    masked: Tensor,
    targets: Tensor,
) -> Tensor:
    patches = vit.patch_embed(images)  # a grid or a sequence, as the network has it
    hidden = masked.view(*patches.shape[:-1], 1)
    patches = torch.where(hidden, parameters["mask_token"], patches)
    tokens = encode(vit, vit._pos_embed(patches), whole_blocks(vit))
    decoder = parameters["decoder"], parameters["decoder_bias"]
    guesses = F.linear(tokens[:, vit.num_prefix_tokens :], *decoder)
    errors = (guesses - hog(images, vit.patch_embed.grid_size)).square().mean(2)
    reconstruction = (errors * masked).sum(1) / masked.sum(1).clamp(min=1)
    consistency = cross_entropy(vit.forward_head(tokens).float(), targets)
    return (consistency + hog_weight * reconstruction) / frames
