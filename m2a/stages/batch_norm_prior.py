"""Blending a batch's BatchNorm statistics with the source's, since a few frames give poor ones."""

from dataclasses import dataclass, replace

from m2a.base_settings import CoreSettings, Switch, setting
from m2a.models.parameters import Weights
from m2a.stages.base import Stage

PRIOR_FRAMES = 32


@dataclass(frozen=True, kw_only=True)
class PriorSettings(CoreSettings):
    batch_norm_prior: Switch = setting("auto", "blend a batch's statistics with the source's")


class BatchNormPrior(Stage):
    name = "batch_norm_prior"
    Settings = PriorSettings
    guard_part = "blend"

    def adjust(self, weights: Weights) -> Weights:
        return replace(weights, prior_frames=PRIOR_FRAMES)
