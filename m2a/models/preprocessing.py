"""How a model wants its images. It travels with the weights."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from m2a.errors import ModelError

LEAST_SIDE = 32  # of a frame that keeps its aspect; a backbone makes one cell of that
LEAST_ZOOM = 0.5  # of the model's size


@dataclass(frozen=True)
class Preprocessing:
    size: tuple[int, int]  # height, width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop: float = 0.0  # the share of the shorter side that a centre crop keeps; 0 resizes whole
    interpolation: str = "bicubic"
    keep_aspect: bool = False  # then `size` only limits the shorter and the longer side
    side_multiple: int = 1  # of such a frame's sides

    def __post_init__(self) -> None:
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise ModelError("mean and std need three values each, and std must be above 0")
        if min(*self.size, self.side_multiple) < 1 or not 0 <= self.crop <= 1:
            raise ModelError("the image size must be positive, and crop from 0 to 1")
        if self.interpolation.upper() not in Image.Resampling.__members__:
            raise ModelError(f"unknown interpolation {self.interpolation!r}; try bicubic")

    def frame(self, image: Image.Image, *, crop: bool = True) -> Tensor:
        """An RGB image as uint8 (3, height, width). One of the model's size keeps its pixels.

        A frame that keeps its aspect is enlarged only for a pass. So the equaliser gets the
        camera's own pixels, and doesn't take their enlargement for blur.
        """
        height, width = self.input_size(image.width / image.height)
        if self.keep_aspect and image.width < width:
            height, width = max(image.height, LEAST_SIDE), max(image.width, LEAST_SIDE)
        if image.size != (width, height):
            box = None
            if crop and self.crop:
                scale = self.crop * min(image.width / width, image.height / height)
                left = max(image.width - scale * width, 0) / 2
                top = max(image.height - scale * height, 0) / 2
                box = (left, top, image.width - left, image.height - top)
            image = image.resize((width, height), Image.Resampling[self.interpolation.upper()], box)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()

    def input_size(self, aspect: float, zoom: float = 1.0) -> tuple[int, int]:
        """The network's height and width, for a frame that is `aspect` times as wide as high."""
        if not self.keep_aspect:
            return self.size
        stretch, (short, long) = (
            max(aspect, 1 / aspect),
            sorted(round(zoom * side) for side in self.size),
        )
        short, long = min(short, round(long / stretch)), min(long, int(short * stretch + 1e-3))
        short, long = (max(side - side % self.side_multiple, LEAST_SIDE) for side in (short, long))
        return (short, long) if aspect >= 1 else (long, short)

    def stack(self, frames: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Frames as one tensor, and the aspect that each had. A camera's are all of one size."""
        aspects = torch.tensor([aspect_of(frame) for frame in frames])
        if len(frames) == 1:
            return frames[0][None], aspects
        height, width = (max(frame.shape[side] for frame in frames) for side in (1, 2))
        most = self.input_size(width / height)
        size = (height, width) if width <= most[1] or not aspects.diff().any() else most
        return torch.stack([resized(frame[None], size)[0] for frame in frames]), aspects

    def to_json(self) -> dict[str, Any]:
        """Earlier releases refuse fields that they don't know, so those appear only if used."""
        later = () if self.keep_aspect else ("keep_aspect", "side_multiple")
        return {name: value for name, value in asdict(self).items() if name not in later}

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

    def normalise(
        self, frames: Tensor, aspect: float | None = None, enlargement: float = 1.0
    ) -> Tensor:
        """The network's input. `aspect` is the frames' own, if stacking has changed it.

        With an `enlargement` of 0, small frames that keep their aspect stay near their own size.
        """
        if self.keep_aspect:
            aspect = aspect or aspect_of(frames)
            own = math.sqrt(math.prod(frames.shape[2:]) / math.prod(self.input_size(aspect)))
            zoom = min(max(own, LEAST_ZOOM), 1) ** (1 - enlargement)
            frames = resized(frames.float(), self.input_size(aspect, zoom))
        by_channel = _by_channel.__wrapped__ if torch.compiler.is_compiling() else _by_channel
        mean, std = by_channel(frames.device, tuple(self.mean), tuple(self.std))
        return (frames.float() / 255 - mean) / std


IMAGENET = Preprocessing((224, 224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 0.0, "bilinear")


@lru_cache(maxsize=8)
def _by_channel(device: torch.device, *colours: tuple[float, ...]) -> Sequence[Tensor]:
    """Kept, since a copy to a GPU would wait for its queue. A trace makes tensors of its own."""
    return torch.tensor(colours, device=device)[..., None, None].unbind()


def aspect_of(frames: Tensor) -> float:
    return frames.shape[-1] / frames.shape[-2]


def resized(frames: Tensor, size: Sequence[int]) -> Tensor:
    if frames.shape[2:] == tuple(size):
        return frames
    result: Tensor = F.interpolate(frames, list(size), mode="bilinear", antialias=True)
    return result


def parse_size(text: str) -> tuple[int, int]:
    """`224`, or `480x360` as width by height, to (height, width)."""
    width, _, height = text.lower().partition("x")
    return int(height or width), int(width)
