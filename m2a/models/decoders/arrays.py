"""Small steps on a detector's outputs, which layouts share."""

from collections.abc import Mapping

import numpy as np

from m2a.models.decoders.base import Outputs

Arrays = Mapping[str, np.ndarray]  # one frame's outputs by name: float32, without the batch's axis

MOST_SHARE = 4  # no share of a frame's side is larger, and of a frame's many boxes some pixel is


def of_frame(outputs: Outputs, row: int) -> Arrays:
    batches = {name: each for name, each in outputs.items() if np.ndim(each) > 1}
    return {name: each[row].astype(np.float32, copy=False) for name, each in batches.items()}


def first(outputs: Arrays) -> np.ndarray:
    """The file's first output, which is its only one in most layouts."""
    return next(iter(outputs.values()), np.empty(0))


def corners_of(centred: np.ndarray) -> np.ndarray:
    """From (boxes, 4) of a centre's x and y, a width and a height."""
    centres, halves = centred[:, :2], centred[:, 2:4] / 2
    return np.concatenate([centres - halves, centres + halves], 1)


def are_pixels(boxes: np.ndarray) -> bool:
    return bool(np.abs(boxes).max(initial=0) > MOST_SHARE)


def are_scores(values: np.ndarray) -> bool:
    """With slack, since onnxruntime's sigmoid is approximate."""
    return values.size > 0 and bool(values.min() > -1e-3 and values.max() < 1 + 1e-3)


def are_indices(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())
