"""Single pixels that stand out from their neighbours, such as hot ones or a bad link's."""

from functools import reduce
from types import ModuleType
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Array = TypeVar("Array", Tensor, np.ndarray)

SPECK_LEVELS = 48  # of 255, from the median around it
OVER_USUAL = 4  # times the usual such distance, so that even noise has no specks
PATCH = 64  # pixels; speckle covers a frame evenly, so its middle is enough


def speckled_share(frames: Tensor) -> float:
    top, left = (max(side - PATCH, 0) // 2 for side in frames.shape[2:])
    levels = frames.numpy()[..., top : top + PATCH, left : left + PATCH]
    distances = np.abs(levels.astype(np.int16) - _median(levels, np))
    at_most = np.bincount(distances.ravel(), minlength=256).cumsum()  # by distance
    usual = int(at_most.searchsorted(distances.size / 2))  # their median
    limit = min(max(SPECK_LEVELS, OVER_USUAL * usual), 255)
    return float(1 - at_most[limit] / distances.size)


def despeckle(frames: Tensor) -> Tensor:
    # Bytes are much quicker to compare, but not every ONNX runtime can compare them.
    levels = frames.float() if torch.compiler.is_compiling() else frames
    return _median(levels, torch).to(torch.uint8)


def _median(levels: Array, library: ModuleType) -> Array:
    """Of each 3 × 3 square, by comparisons alone, since ONNX has no median."""
    least, most = library.minimum, library.maximum

    def in_order(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
        low, high = least(a, b), most(a, b)
        return least(low, c), most(low, least(high, c)), most(high, c)

    padded = library.concatenate([levels[..., :1, :], levels, levels[..., -1:, :]], -2)
    padded = library.concatenate([padded[..., :1], padded, padded[..., -1:]], -1)
    lows, middles, highs = (
        (each[..., :-2], each[..., 1:-1], each[..., 2:])
        for each in in_order(padded[..., :-2, :], padded[..., 1:-1, :], padded[..., 2:, :])
    )
    return in_order(reduce(most, lows), in_order(*middles)[1], reduce(least, highs))[1]
