"""Finding out what another library does to an image, by showing it test patterns.

Each family of models has its own rules for sizes, crops and colours, which its files only hint at.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from m2a.models.preprocessing import Preprocessing

Process = Callable[[Image.Image], Tensor]  # to the network's input, (3, height, width)

SIDE = 1021  # no model's size, so an image that comes back with it wasn't resized
WHOLE = 0.99  # of the frame; a crop that keeps more is the resize's rounding
TILT = 0.1  # of a ramp toward the other side, so that its rows round differently and average out


def preprocessing_of(process: Process, interpolation: str) -> Preprocessing:
    """With the channels in the order that the network takes."""
    black, white = (process(Image.new("RGB", (SIDE, SIDE), name)) for name in ("black", "white"))
    std = 1 / (_middle(white) - _middle(black))
    mean = -_middle(black) * std
    size = black.shape[1], black.shape[2]
    found = Preprocessing(size, _rounded(mean), _rounded(std), interpolation=interpolation)

    x, y = np.meshgrid(*(255 * np.arange(side) / side for side in (2 * SIDE, SIDE)))
    across, down = x + TILT * (y - x), y + TILT * (x - y)
    ramps = process(Image.fromarray(np.dstack([across, down, across]).round().astype(np.uint8)))
    if ramps.shape != black.shape:
        return replace(found, size=(black.shape[1], ramps.shape[2]), keep_aspect=True)
    width, height = _kept(ramps[0].mean(0) * std[0]), _kept(ramps[1].mean(1) * std[1])
    return replace(found, crop=0.0 if width > WHOLE else 1.0 if height > WHOLE else height)


def swaps_red_and_blue(process: Process) -> bool:
    red, blue = (_middle(process(Image.new("RGB", (64, 64), name))) for name in ("red", "blue"))
    return bool(red[0] < blue[0])


def _middle(image: Tensor) -> Tensor:
    return image[:, image.shape[1] // 2, image.shape[2] // 2].double()


def _rounded(levels: Tensor) -> tuple[float, ...]:
    return tuple(round(level, 5) + 0.0 for level in levels.tolist())  # which makes -0.0 plain


def _kept(ramp: Tensor) -> float:
    """The share that is left of a tilted ramp."""
    slope = np.polyfit(torch.arange(len(ramp)) / len(ramp), ramp, 1)[0]
    return round(float(slope) / (1 - TILT), 3)
