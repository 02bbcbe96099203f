"""The labelled objects of a frame."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from m2a.data.files import Note, note_some

Corners = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the frame
CORNERS = ("xmin", "ymin", "xmax", "ymax")  # their names in Pascal VOC and in tables
BoxRows = NDArray[np.float64]  # a box in each row: its corners, its class and one more value


@dataclass(frozen=True)
class Box:
    label: str
    corners: Corners  # in the upright frame
    crowd: bool = False  # many objects in one box, which count neither as found nor as missed
    where: str = field(default="", compare=False, repr=False)  # in its file


@dataclass(frozen=True)
class Boxes:
    boxes: tuple[Box, ...]
    classes: tuple[str, ...] = field(repr=False)  # all of the data set's, in its order

    def rows(self, indices: Mapping[str, int]) -> BoxRows:
        """Left, top, right, bottom, class and crowd, as `BoxTally` takes them."""
        rows = [(*box.corners, indices[box.label], box.crowd) for box in self.boxes]
        return np.array(rows, np.float64).reshape(-1, 6)


def from_centre(values: Sequence[float]) -> Corners:
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(points: Sequence[float]) -> Corners:
    """Of points that are listed as x, y, x, y and so on."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def turned(corners: Corners, radians: float) -> Corners:
    """The upright box around one that is turned about its centre."""
    left, top, right, bottom = corners
    cos, sin = abs(math.cos(radians)), abs(math.sin(radians))
    x, y, across, down = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    across, down = round(across * cos + down * sin, 6), round(across * sin + down * cos, 6)
    return from_centre([x, y, across, down])


def trimmed(
    found: Iterable[tuple[Path, Sequence[Box]]], classes: tuple[str, ...], note: Note
) -> list[tuple[Path, Boxes]]:
    """Each image's boxes, cut to the frame. One without area, which a stray click leaves, goes."""
    labelled, empty, overhanging = [], [], []
    for image, boxes in found:
        kept = []
        for box in boxes:
            left, top, right, bottom = (min(max(share, 0.0), 1.0) for share in box.corners)
            if right <= left or bottom <= top:
                empty.append(box.where)
                continue
            if min(box.corners) < -0.1 or max(box.corners) > 1.1:
                overhanging.append(box.where)
            kept.append(replace(box, corners=(left, top, right, bottom)))
        labelled.append((image, Boxes(tuple(kept), classes)))
    note_some(empty, "left out, as a box with no area in the frame", note)
    note_some(overhanging, "cut to the frame, as a box that reaches far outside it", note)
    return labelled
