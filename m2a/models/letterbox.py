"""Frames for a YOLO, which keep their shape and are padded with grey.

The padding is added last, by the backend. So the equaliser and the stages see the frame alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from m2a.media.resizing import aspect_of, linear
from m2a.models.preprocessing import LEAST_SIDE, Preprocessing


@dataclass(frozen=True)
class Letterbox(Preprocessing):
    interpolation: str = "linear"
    keep_aspect: bool = True
    centred: bool = True  # or else padded only right and below
    rounds: bool = True  # the frame's sides to the nearest pixel, or else down
    stride: int = 0  # for a network that takes any multiple of it, and so needs less padding

    @property
    def least_side(self) -> int:
        """A camera's frame then has about twice the width that the network sees."""
        return max(self.size)

    def input_size(self, aspect: float, zoom: float = 1.0) -> tuple[int, int]:
        height, width = self.size
        fitted = min(height, width / aspect), min(width, height * aspect)
        high, wide = (round(side) if self.rounds else int(side + 1e-6) for side in fitted)
        return min(max(high, LEAST_SIDE), height), min(max(wide, LEAST_SIDE), width)

    def _stack(self, frames: Sequence[Tensor]) -> Tensor:
        """Frames of several shapes repeat rows and columns, which `fitted` takes out again."""
        if len({frame.shape for frame in frames}) > 1:
            fitted = [self.fitted(frame[None], None) for frame in frames]
            size = [max(frame.shape[side] for frame in fitted) for side in (2, 3)]
            frames = [F.interpolate(frame, size, mode="nearest-exact")[0] for frame in fitted]
        return super()._stack(frames)

    def fitted(self, frames: Tensor, aspect: float | None, enlargement: float = 1.0) -> Tensor:
        height, width = size = self.input_size(aspect or aspect_of(frames))
        if frames.shape[2:] == size:
            return frames
        if frames.shape[2] < height or frames.shape[3] < width:
            return linear(frames, size)
        return F.interpolate(frames, size, mode="nearest-exact")

    def padding(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        high, wide = self.size
        if self.stride:
            high, wide = (side + -side % self.stride for side in (height, width))
        origin = (wide - width) // 2, (high - height) // 2
        return (high, wide), origin if self.centred else (0, 0)
