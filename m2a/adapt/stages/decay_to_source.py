"""Moving the weights a little back to the source. With clipping, it bounds how far they can go."""

from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.base_settings import switch

DECAY_PER_FRAME = 0.005 / 16


class DecayToSource(Stage):
    name = "decay_to_source"
    Settings = switch(name, "move the weights a little back after each step")

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        return weights.lerp(source, 1 - (1 - DECAY_PER_FRAME) ** frames)
