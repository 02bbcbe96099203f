"""Frames as tensors of (…, height, width)."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor


def aspect_of(frames: Tensor) -> float:
    return frames.shape[-1] / frames.shape[-2]


def resized(frames: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    if frames.shape[2:] == tuple(size):
        return frames
    result: Tensor = F.interpolate(frames, list(size), mode=mode, antialias=True)
    return result


def linear(frames: Tensor, size: Sequence[int]) -> Tensor:
    """As OpenCV resizes, without antialiasing. Rows go first, which skips most of a large frame."""
    for step in [(size[0], frames.shape[3]), tuple(size)]:
        if frames.shape[2:] != step:
            frames = F.interpolate(frames, step, mode="bilinear")
    return frames


def linear_frame(image: Image.Image | np.ndarray, size: tuple[int, int]) -> Tensor:
    """The same, from an RGB image or its array to (3, height, width)."""
    image = _as_stored(image) if isinstance(image, Image.Image) else image
    order = -1 if image.strides[2] < 0 else 1  # `bgr[..., ::-1]` is slow to copy as it is
    pixels = torch.from_numpy(np.require(image[..., ::order], requirements=["C", "W"]))
    [frame] = linear(pixels[None].permute(0, 3, 1, 2), size).numpy()
    return torch.from_numpy(frame[:3][::order].copy())  # torch would wake its threads for this


def _as_stored(image: Image.Image) -> np.ndarray:
    """With Pillow's unused fourth byte. `np.array` would repack the pixels, and then copy them."""
    pixels = np.empty((image.height, image.width, 4), np.uint8)
    image.load()
    Image.frombuffer("RGBX", image.size, pixels, "raw").im.paste(image.im, (0, 0, *image.size))
    return pixels
