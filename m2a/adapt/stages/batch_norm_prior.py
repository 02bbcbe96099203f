"""Blending a batch's BatchNorm statistics with the source's, since a few frames give poor ones."""

from m2a.adapt.stages.base import Stage
from m2a.base_settings import switch
from m2a.models.parameters import Weights
from m2a.values import replace

PRIOR_FRAMES = 32


class BatchNormPrior(Stage):
    name = "batch_norm_prior"
    Settings = switch(name, "blend a batch's statistics with the source's")

    def adjust(self, weights: Weights) -> Weights:
        return replace(weights, prior_frames=PRIOR_FRAMES)
