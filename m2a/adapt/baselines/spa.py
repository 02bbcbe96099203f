"""SPA (Niu et al., 2025): two degraded views, which keep the frame's shapes, learn its answer."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from m2a.adapt import optimizers
from m2a.adapt.baselines.base import Baseline
from m2a.adapt.baselines.gradients import measure_statistics, summed_gradient
from m2a.adapt.baselines.published import TASK
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.errors import SettingsError
from m2a.models.heads import head_input, head_of
from m2a.models.model import Model
from m2a.models.parameters import Parameters
from m2a.models.passes import Work
from m2a.models.vit import token_size

LOW_BAND = 0.2  # of each side of the centred spectrum
PREDICTOR_RATE = 5  # times the norms'
GREY = 127.5  # the views are made from pixels between −1 and 1


@dataclass(frozen=True, kw_only=True)
class SPASettings(CoreSettings):
    spa_dropped_share: float = setting(0.2, "low frequencies that are removed", ge=0, le=1)
    spa_noise_share: float = setting(0.4, "mean share of noise in a patch", ge=0.01, le=1)


class SPA(Baseline):
    Settings = SPASettings
    defaults: ClassVar = {"layers": "all", "optimizer": "sgd", "learning_rate": 0.01}
    needs_classifier = True

    def check(self, name: str, model: Model) -> None:
        super().check(name, model)
        if not isinstance(head_of(model.backend.network), nn.Linear):
            raise SettingsError(f"method {name} needs a ViT or a timm model with one linear head")

    def added_parameters(self, model: Model) -> Parameters:
        head: Any = head_of(model.backend.network)
        patch = token_size(model.backend.network)
        grid = [math.ceil(side / patch) for side in model.preprocessing.size]
        noise = torch.full(grid, math.sqrt(SPASettings.spa_noise_share))
        return {"predictor": torch.eye(head.in_features), "noise": noise}

    def step(self, tensors: Tensors, batch: Batch[SPASettings]) -> Work[Tensors]:
        settings, before, frames = batch.settings, tensors["weights"], batch.frames
        targets = yield from batch.logits(before)
        pixels = without_low_frequencies(
            frames / GREY - 1, settings.spa_dropped_share, batch.random
        )
        noise = torch.randn(frames.shape[1:], generator=batch.random).to(before.device)
        noisy = partial(_noisy_terms, batch.model, noise)
        gradient, loss = torch.zeros_like(before), before.new_zeros(())
        for terms, view in ((_terms, GREY * (pixels + 1)), (noisy, frames)):
            summed, losses = yield from summed_gradient(batch, before, terms, view, targets)
            chosen = losses.count_nonzero().clamp(min=1)
            gradient, loss = gradient + summed / chosen, loss + losses.sum() / chosen
        batch.losses = {"total": loss}
        yield from measure_statistics(batch, before)

        tensors = optimizers.step(tensors, gradient, settings)
        after = tensors["weights"]
        predictor, levels = map(batch.groups.span, ("predictor", "noise"))
        after[predictor] = before[predictor].lerp(after[predictor], PREDICTOR_RATE)
        after[levels] = rescaled(before[levels] + gradient[levels], settings.spa_noise_share)
        return tensors

    def cost(self, settings: SPASettings) -> int:
        return 5


def without_low_frequencies(images: Tensor, share: float, random: Generator) -> Tensor:
    """A frequency goes together with its opposite, so that the image stays real."""
    tall, wide = images.shape[2:]
    places = torch.arange(tall * wide).view(tall, wide)
    pairs = torch.minimum(places, places.flip(0, 1).roll((1, 1), (0, 1)))
    chances = torch.rand(*images.shape[:2], tall * wide, generator=random)[..., pairs]
    rows, columns = (torch.fft.fftfreq(side).abs() < LOW_BAND / 2 for side in (tall, wide))
    dropped = (chances < share) & rows[:, None] & columns
    result: Tensor = torch.fft.ifft2(torch.fft.fft2(images) * ~dropped).real
    return result


def rescaled(levels: Tensor, share: float) -> Tensor:
    """The noise goes where it raises the loss most, and its mean share stays."""
    return (levels * (share / levels.square().mean()).sqrt()).clamp(-1, 1)


def _terms(network: Any, images: Tensor, parameters: Parameters, targets: Tensor) -> Tensor:
    """The divergence from the answer, for frames whose view is less confident than that."""
    features = F.linear(head_input(network, images), parameters["predictor"])
    logits = network.get_classifier()(features).float()
    divergences = TASK.learning.cross_entropy(logits, targets) - TASK.learning.entropy(targets)
    return divergences * (TASK.confidence(targets) > TASK.confidence(logits))


def _noisy_terms(
    model: Model,
    noise: Tensor,
    network: Any,
    images: Tensor,
    parameters: Parameters,
    targets: Tensor,
) -> Tensor:
    extremes = torch.tensor([0, 255], device=images.device).view(2, 1, 1, 1)
    black, white = model.preprocessing.normalise(extremes)
    levels = F.interpolate(parameters["noise"][None, None], images.shape[2:])
    pixels = 2 * (images - black) / (white - black) - 1
    pixels = ((1 - levels.square()) * pixels + levels.square() * noise).clamp(-1, 1)
    return _terms(network, black + (white - black) * (pixels + 1) / 2, parameters, targets)
