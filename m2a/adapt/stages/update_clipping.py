"""Limiting an update's size, so that weights can't go wrong faster than the guard notices."""

from torch import Tensor

from m2a.adapt.stages.base import Stage
from m2a.base_settings import switch

LIMIT_PER_FRAME = 1e-3 / 16  # on an update's root mean square
LARGEST_LIMIT = 1e-3


class UpdateClipping(Stage):
    name = "update_clipping"
    Settings = switch(name, "limit the size of each update")

    def constrain(self, weights: Tensor, before: Tensor, source: Tensor, frames: int) -> Tensor:
        limit = self.task.learning.update_share * min(LIMIT_PER_FRAME * frames, LARGEST_LIMIT)
        size = (weights - before).square().mean().sqrt()
        return before.lerp(weights, (limit / size).clamp(max=1))
