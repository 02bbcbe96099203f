"""How a model wants its images. It travels with the weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, TypeGuard

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from m2a.errors import ModelError
from m2a.frames import Frames
from m2a.media import AnyImage, read_image
from m2a.media.arrays import CHANNELS
from m2a.media.framing import Framing
from m2a.media.resizing import aspect_of, linear_frame, resized
from m2a.media.roi import Roi

LEAST_SIDE = 32  # of a frame that keeps its aspect; a backbone makes one cell of that
LEAST_ZOOM = 0.5  # of the model's size

Seen = tuple[Tensor, Framing]  # one frame's pixels, and their place in its picture


@dataclass(frozen=True)
class Preprocessing:
    size: tuple[int, int]  # height, width
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop: float = 0.0  # the share of the shorter side that a centre crop keeps; 0 resizes whole
    interpolation: str = "bicubic"  # one of Pillow's, or "linear", as OpenCV resizes
    keep_aspect: bool = False  # then `size` only limits the shorter and the longer side
    side_multiple: int = 1  # of such a frame's sides
    upright: bool = False  # whether `size` limits such a frame's height and width instead
    # Before its crop, a frame is resized to cover a box, to fill it exactly, or to fit inside it.
    crop_mode: Literal["center", "squash", "border"] = "center"
    crop_aspect: float = 0.0  # of that box; 0 is that of `size`
    crop_rounds_down: bool = False  # an odd margin, as Transformers does; others round it to even
    pad: tuple[int, int] | None = None  # the network's input, with the frame at its top left

    def __post_init__(self) -> None:
        if len(self.mean) != 3 or len(self.std) != 3 or min(self.std) <= 0:
            raise ModelError("mean and std need three values each, and std must be above 0")
        sides = (*self.size, *(self.pad or ()), self.side_multiple)
        if min(sides) < 1 or not 0 <= self.crop <= 1 or self.crop_aspect < 0:
            raise ModelError("the image size must be positive, and crop from 0 to 1")
        if self.interpolation == "linear" and self.crop:
            raise ModelError("linear interpolation resizes whole frames, so crop must be 0")
        if (
            self.interpolation != "linear"
            and self.interpolation.upper() not in Image.Resampling.__members__
        ):
            raise ModelError(f"unknown interpolation {self.interpolation!r}; try bicubic")

    def see(self, image: Image.Image, roi: Roi | None, *, crop: bool = True) -> Seen:
        """What the model sees of an image from `read_image`. It sees all of a region, uncropped."""
        framing = Framing.of(image.info["size"], roi)
        return self.frame(framing.crop(image), crop=crop and roi is None), framing

    def read(self, source: AnyImage, name: str | None, roi: Roi | None) -> Seen:
        """An array that needs nothing of Pillow is resized as it is, to spare two whole copies."""
        if self.interpolation == "linear" and _is_rgb_array(source):
            framing = Framing.of((source.shape[1], source.shape[0]), roi)
            (left, top), (width, height) = framing.origin, framing.seen_size
            part = source[top : top + height, left : left + width]
            return linear_frame(part, self._seen_size(width, height)), framing
        return self.see(read_image(source, name, least_side=self.least_side, roi=roi), roi)

    def batch(self, seen: Sequence[Seen], times: Sequence[float]) -> Frames:
        separate, framings = zip(*seen, strict=True)
        return Frames(self._stack(separate), times, framings, list(map(aspect_of, separate)))

    def frame(self, image: Image.Image, *, crop: bool = True) -> Tensor:
        """An RGB image as uint8 (3, height, width). One of the model's size keeps its pixels."""
        height, width = self._seen_size(*image.size)
        if self.interpolation == "linear":
            return linear_frame(image, (height, width))
        if image.size != (width, height):
            resample = Image.Resampling[self.interpolation.upper()]
            if crop and self.crop:
                image = self._cropped(image, width, height, resample)
            else:
                image = image.resize((width, height), resample)
        return torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()

    def _seen_size(self, width: int, height: int) -> tuple[int, int]:
        """A frame that keeps its aspect is enlarged only for a pass.

        So the equaliser gets the camera's own pixels, and doesn't take their enlargement for blur.
        """
        size, is_narrow = self._frame_size(width / height), min(width, height) < LEAST_SIDE
        if self.keep_aspect and width < size[1] and not (self.pad and is_narrow):
            return max(height, LEAST_SIDE), max(width, LEAST_SIDE)
        return size

    def _cropped(
        self, image: Image.Image, width: int, height: int, resample: Image.Resampling
    ) -> Image.Image:
        """The libraries resize and then crop, each to whole pixels."""
        sides, aspect = image.size, self.crop_aspect or width / height
        share = self.crop / max(1, width / height / aspect)  # of the box's height
        box = int(height / share * aspect + 1e-3), int(height / share + 1e-3)
        scales = [new / old for new, old in zip(box, sides, strict=True)]
        if self.crop_mode != "squash":
            scales = [(min if self.crop_mode == "border" else max)(scales)] * 2
        slack = 1e-3 if self.crop_mode == "center" and box[0] == box[1] else 0.5
        wide, high = (int(n * scale + slack) or 1 for n, scale in zip(sides, scales, strict=True))
        halve = math.floor if self.crop_rounds_down else round
        left, top = (
            halve(gap / 2) if gap > 0 else -(-gap // 2) for gap in (wide - width, high - height)
        )
        if self.crop_mode == "border":
            frame = Image.new("RGB", (width, height), tuple(round(255 * m) for m in self.mean))
            frame.paste(image.resize((wide, high), resample), (-left, -top))
            return frame
        edges = zip(
            (left, top, left + width, top + height), sides * 2, (wide, high) * 2, strict=True
        )
        kept: Any = tuple(edge * old / new for edge, old, new in edges)
        return image.resize((width, height), resample, kept)

    def _frame_size(self, aspect: float) -> tuple[int, int]:
        """Padding lets a network take a narrower frame than the stages can."""
        height, width = self.input_size(aspect)
        times = math.ceil(LEAST_SIDE / min(height, width)) if self.keep_aspect else 1
        return times * height, times * width

    def input_size(self, aspect: float, zoom: float = 1.0) -> tuple[int, int]:
        """The height and width, before any padding, of a frame `aspect` times as wide as high."""
        if not self.keep_aspect:
            return self.size
        height, width = (round(zoom * side) for side in self.size)
        if self.upright:
            size = min(height, int(width / aspect + 1e-3)), min(width, int(height * aspect + 1e-3))
        else:
            stretch, (short, long) = max(aspect, 1 / aspect), sorted((height, width))
            short, long = min(short, round(long / stretch)), min(long, int(short * stretch + 1e-3))
            size = (short, long) if aspect >= 1 else (long, short)
        least = min(LEAST_SIDE, max(self.size) // 4 or 1) if self.pad else LEAST_SIDE
        height, width = (max(side - side % self.side_multiple, least) for side in size)
        return height, width

    def with_size(self, size: tuple[int, int]) -> "Preprocessing":
        """Any padding keeps its share."""
        sides = zip(self.pad or (), size, self.size, strict=False)
        pad = [round(side * new / old) for side, new, old in sides]
        return replace(self, size=size, pad=(pad[0], pad[1]) if pad else None)

    def _stack(self, frames: Sequence[Tensor]) -> Tensor:
        """Frames as one tensor. A camera's are all of one size."""
        if len({frame.shape for frame in frames}) == 1:
            return frames[0][None] if len(frames) == 1 else torch.stack(list(frames))
        height, width = (max(frame.shape[side] for frame in frames) for side in (1, 2))
        most = self._frame_size(width / height)
        size = (
            (height, width) if width <= most[1] or len(set(map(aspect_of, frames))) == 1 else most
        )
        return torch.stack([resized(frame[None], size)[0] for frame in frames])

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
        """A torch network's input."""
        by_channel = _by_channel.__wrapped__ if torch.compiler.is_compiling() else _by_channel
        mean, std = by_channel(frames.device, tuple(self.mean), tuple(self.std))
        return (self.fitted(frames, aspect, enlargement).float() / 255 - mean) / std

    def fitted(self, frames: Tensor, aspect: float | None, enlargement: float = 1.0) -> Tensor:
        """At the network's size. `aspect` is the frames' own, if stacking has changed it.

        With an `enlargement` of 0, small frames that keep their aspect stay near their own size.
        """
        if not self.keep_aspect:
            return frames
        aspect = aspect or aspect_of(frames)
        own = math.sqrt(math.prod(frames.shape[2:]) / math.prod(self.input_size(aspect)))
        zoom = min(max(own, LEAST_ZOOM), 1) ** (1 - enlargement)
        mode = "bicubic" if self.interpolation == "bicubic" else "bilinear"
        return resized(frames.float(), self.input_size(aspect, zoom), mode).clamp(0, 255)

    def padding(self, height: int, width: int) -> tuple[tuple[int, int], tuple[int, int]]:
        """The height and width of a fitted frame's letterbox, and its left and top in that."""
        return (height, width), (0, 0)


IMAGENET = Preprocessing((224, 224), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 0.0, "bilinear")


def _is_rgb_array(source: AnyImage) -> TypeGuard[np.ndarray]:
    """With too many rows to be taken for channels."""
    if not (isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.size):
        return False
    return source.shape[2:] == (3,) and len(source) > max(CHANNELS)


@lru_cache(maxsize=8)
def _by_channel(device: torch.device, *colours: tuple[float, ...]) -> Sequence[Tensor]:
    """Kept, since a copy to a GPU would wait for its queue. A trace makes tensors of its own."""
    return torch.tensor(colours, device=device)[..., None, None].unbind()


def parse_size(text: str) -> tuple[int, int]:
    """`224`, or `480x360` as width by height, to (height, width)."""
    width, _, height = text.lower().partition("x")
    return int(height or width), int(width)
