"""Small steps on a detector's outputs, which layouts share."""

from collections.abc import Mapping

import numpy as np

from m2a.models.decoders.base import Outputs

Arrays = Mapping[str, np.ndarray]  # one frame's outputs by name: float32, without the batch's axis

MOST_SHARE = 4  # boxes with a larger value are in pixels; a share may be somewhat over 1


def of_frame(outputs: Outputs, row: int, frames: int) -> Arrays:
    batches = {name: each for name, each in outputs.items() if isinstance(each, np.ndarray)}
    return {
        name: np.asarray(each[row], np.float32)
        for name, each in batches.items()
        if each.shape[:1] == (frames,)
    }


def first(outputs: Arrays) -> np.ndarray:
    """The first that has rows and columns, which is the only output in most layouts."""
    return next((each for each in outputs.values() if each.ndim == 2), np.empty((0, 0)))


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
