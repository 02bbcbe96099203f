"""What DPCore and PAID share: bringing a batch's features to those of the model's clean frames."""

from typing import Any

import torch
from torch import Tensor

from m2a.adapt.baselines.base import Baseline
from m2a.errors import UncalibratedError
from m2a.models.model import Model


class Aligning(Baseline):
    needs_vit = True
    trains_norms = False

    def check(self, name: str, model: Model) -> None:
        super().check(name, model)
        vit: Any = model.backend.network
        features = model.calibration.features
        if not features or len(features.mean) != vit.embed_dim:
            raise UncalibratedError(
                f"method {name} needs this model's features of clean frames; record them with "
                f"`m2a calibrate CLEAN_FRAMES --model {model.name} --overwrite`, and the flags "
                "that the model is served with"
            )


def source_moments(model: Model) -> Tensor:
    features = model.calibration.features
    assert features is not None
    return torch.tensor([features.mean, features.std], device=model.device)


def moments(features: Tensor) -> Tensor:
    """(2, channels): the batch's mean and standard deviation, which is 0 for one frame."""
    return torch.stack([features.mean(0), features.std(0, correction=min(1, len(features) - 1))])


def misalignment(source: Tensor, std_weight: float, features: Tensor) -> Tensor:
    of_mean, of_std = torch.linalg.vector_norm(moments(features) - source, dim=1)
    loss: Tensor = of_mean + std_weight * of_std
    return loss
