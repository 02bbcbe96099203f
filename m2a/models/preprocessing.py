"""How a model wants its images. It travels with the weights."""

from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from m2a.errors import ModelError


@dataclass(frozen=True)
class Preprocessing:
    size: tuple[int, int]  # height, width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop: float = 0.0  # the share of the shorter side that a centre crop keeps; 0 resizes whole
    interpolation: str = "bicubic"

    def __post_init__(self) -> None:
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise ModelError("mean and std need three values each, and std must be above 0")
        if min(self.size) < 1 or not 0 <= self.crop <= 1:
            raise ModelError("the image size must be positive, and crop from 0 to 1")
        if self.interpolation.upper() not in Image.Resampling.__members__:
            raise ModelError(f"unknown interpolation {self.interpolation!r}; try bicubic")

    def frame(self, image: Image.Image, *, crop: bool = True) -> Tensor:
        """An RGB image as uint8 (3, height, width). One of the model's size keeps its pixels."""
        height, width = self.size
        if image.size != (width, height):
            box = None
            if crop and self.crop:
                scale = self.crop * min(image.width / width, image.height / height)
                left = max(image.width - scale * width, 0) / 2
                top = max(image.height - scale * height, 0) / 2
                box = (left, top, image.width - left, image.height - top)
            image = image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()

    @property
    def least_side(self) -> int:
        """A JPEG decoded at no less than this gives the resize all the detail that it keeps."""
        return 2 * max(self.size)

    def picture(self, normalised: Tensor) -> Image.Image:
        """The reverse of `normalise`, for one frame."""
        pixels = 255 * (
            normalised.permute(1, 2, 0) * torch.tensor(self.std) + torch.tensor(self.mean)
        )
        return Image.fromarray(pixels.round().clamp(0, 255).byte().numpy())

    def normalise(self, frames: Tensor) -> Tensor:
        mean, std = (torch.tensor(v, device=frames.device) for v in (self.mean, self.std))
        return (frames.float() / 255 - mean.view(3, 1, 1)) / std.view(3, 1, 1)


def parse_size(text: str) -> tuple[int, int]:
    """`224`, or `480x360` as width by height, to (height, width)."""
    width, _, height = text.lower().partition("x")
    return int(height or width), int(width)
