"""Boxes that show an object again: DETR has no suppression, and a YOLO's is only within a class."""

from collections.abc import Sequence

import numpy as np

from m2a.results import Detection

SAME_CLASS, ANY_CLASS = 0.45, 0.75  # intersection over union
INSIDE = 0.8  # the share of the smaller of two boxes of one class that lies in the other


def are_repeats(boxes: Sequence[Detection]) -> np.ndarray:
    """Of a surer box that is no repeat itself. The surest come first."""
    corners = np.array([each.box for each in boxes]).reshape(-1, 4)
    classes, starts, ends = np.array([each.index for each in boxes]), corners[:, :2], corners[:, 2:]
    sides = np.minimum(ends[:, None], ends) - np.maximum(starts[:, None], starts)
    shared, areas = sides.clip(min=0).prod(2), (ends - starts).prod(1)
    union, smaller = areas[:, None] + areas - shared, np.minimum(areas[:, None], areas)
    alike = (shared > SAME_CLASS * union) | (shared > INSIDE * smaller)
    hides = np.triu((shared > ANY_CLASS * union) | (alike & (classes[:, None] == classes)), 1)
    repeats = np.zeros(len(boxes), bool)
    for row in np.flatnonzero(hides.any(1)):
        repeats |= hides[row] & ~repeats[row]
    return repeats
