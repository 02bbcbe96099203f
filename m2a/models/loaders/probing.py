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
ALIKE = 0.015  # two such shares
MOST_GAP = 0.03  # of white, on average
TILT = 0.1  # of a ramp toward the other side, so that its rows round differently and average out


def preprocessing_of(process: Process, interpolation: str) -> Preprocessing:
    """With the channels in the order that the network takes."""
    black, white = (process(Image.new("RGB", (SIDE, SIDE), name)) for name in ("black", "white"))
    std = 1 / (_middle(white) - _middle(black))
    mean = -_middle(black) * std
    size = black.shape[1], black.shape[2]
    found = Preprocessing(size, _rounded(mean), _rounded(std), interpolation=interpolation)

    x, y = np.meshgrid(*(255 * np.arange(side) / side for side in (2 * SIDE, SIDE)))
    across, down = (
        Image.fromarray((a + TILT * (b - a)).round().astype(np.uint8)) for a, b in [(x, y), (y, x)]
    )
    wide = process(across.convert("RGB"))
    if wide.shape != black.shape:
        return replace(found, size=(black.shape[1], wide.shape[2]), keep_aspect=True)
    # The shares that are kept of a wide frame's height, and of a tall frame's width.
    height = _kept(process(down.convert("RGB"))[0].mean(1) * std[0])
    width = _kept(
        process(down.transpose(Image.Transpose.TRANSPOSE).convert("RGB"))[0].mean(0) * std[0]
    )
    squashes = abs(_kept(wide[0].mean(0) * std[0]) - width) < ALIKE
    if squashes and min(width, height) > WHOLE:
        return found
    box = round(size[0] / min(height, 1)), round(size[1] / min(width, 1))
    if abs(width - height) < ALIKE and size[0] == size[1]:
        box = box[0], box[0]
    return replace(
        found,
        crop=max(size[0] / box[0], size[1] / box[1]),
        crop_aspect=0.0 if box[1] * size[0] == box[0] * size[1] else box[1] / box[0],
        crop_mode="squash" if squashes else "center",
    )


def is_reproduced(process: Process, ours: Preprocessing) -> bool:
    """On a wide and a tall picture, of other sizes than were probed."""
    cells = torch.randint(256, (6, 6), generator=torch.Generator().manual_seed(0)).byte().numpy()
    for size in [(700, 500), (450, 600)]:
        picture = Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC).convert("RGB")
        theirs, pixels = process(picture), ours.normalise(ours.frame(picture)[None])[0]
        if theirs.shape != pixels.shape or (theirs - pixels).abs().mean() * ours.std[0] > MOST_GAP:
            return False
    return True


def swaps_red_and_blue(process: Process) -> bool:
    red, blue = (_middle(process(Image.new("RGB", (64, 64), name))) for name in ("red", "blue"))
    return bool(red[0] < blue[0])


def _middle(image: Tensor) -> Tensor:
    return image[:, image.shape[1] // 2, image.shape[2] // 2].double()


def _rounded(levels: Tensor) -> tuple[float, ...]:
    return tuple(float(f"{level:.5g}") + 0.0 for level in levels.tolist())  # and -0.0 is plain


def _kept(ramp: Tensor) -> float:
    """The share that is left of a tilted ramp."""
    slope = np.polyfit(torch.arange(len(ramp)) / len(ramp), ramp, 1)[0]
    return float(slope) / (1 - TILT)
