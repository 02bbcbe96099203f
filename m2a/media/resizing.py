"""Frames as tensors of (…, height, width)."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

MOST_COPIED = 1 << 20  # pixels; Pillow samples a larger image sooner than it hands it over


def aspect_of(frames: Tensor) -> float:
    return frames.shape[-1] / frames.shape[-2]


def resized(frames: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    if frames.shape[2:] == tuple(size):
        return frames
    result: Tensor = F.interpolate(frames, list(size), mode=mode, antialias=True)
    return result


def linear(frames: Tensor, size: Sequence[int]) -> Tensor:
    """As OpenCV resizes, without antialiasing. Rows go first, which skips most of a large frame."""
    rows = F.interpolate(frames, [size[0], frames.shape[3]], mode="bilinear")
    result: Tensor = F.interpolate(rows, list(size), mode="bilinear")
    return result


def linear_frame(image: Image.Image | np.ndarray, size: tuple[int, int]) -> Tensor:
    """The same, from an RGB image or its array to (3, height, width)."""
    if isinstance(image, Image.Image):
        if image.width * image.height > MOST_COPIED:
            whole, method = (0, 0, *image.size), Image.Transform.EXTENT
            image = image.transform(size[::-1], method, whole, Image.Resampling.BILINEAR)
        image = np.array(image)
    if image.strides[2] < 0:  # as `bgr[..., ::-1]`, which is slow to copy
        return linear_frame(image[..., ::-1], size).flip(0)
    pixels = torch.from_numpy(np.require(image, requirements=["C", "W"]))
    return linear(pixels[None].permute(0, 3, 1, 2), size)[0].contiguous()
