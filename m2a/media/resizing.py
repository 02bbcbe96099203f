"""Frames as tensors of (…, height, width)."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def aspect_of(frames: Tensor) -> float:
    return frames.shape[-1] / frames.shape[-2]


def resized(frames: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    if frames.shape[2:] == tuple(size):
        return frames
    result: Tensor = F.interpolate(frames, list(size), mode=mode, antialias=True)
    return result
