"""The labelled objects of a frame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from m2a.data.files import Note

Corners = tuple[float, float, float, float]  # left, top, right, bottom, as shares of the frame
CORNERS = ("xmin", "ymin", "xmax", "ymax")  # their names in Pascal VOC and in tables
BoxRows = NDArray[np.float64]  # a box in each row: its corners, its class and one more value


@dataclass(frozen=True)
class Box:
    label: str
    corners: Corners  # in the upright frame
    crowd: bool = False  # many objects in one box, which count neither as found nor as missed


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


class Trimmer:
    """Cuts a data set's boxes to the frame, and keeps count of those that lose much by it."""

    def __init__(self) -> None:
        self._empty: list[str] = []
        self._overhanging: list[str] = []

    def trim(self, corners: Corners, where: str) -> Corners | None:
        """None for a box without area, which a stray click leaves."""
        left, top, right, bottom = (min(max(share, 0.0), 1.0) for share in corners)
        if right <= left or bottom <= top:
            self._empty.append(where)
            return None
        if min(corners) < -0.1 or max(corners) > 1.1:
            self._overhanging.append(where)
        return left, top, right, bottom

    def report(self, note: Note) -> None:
        for what, places in (
            ("left out, as a box with no area in the frame", self._empty),
            ("cut to the frame, as a box that reaches far outside it", self._overhanging),
        ):
            if places:
                more = f", and {len(places) - 1:,} more" if len(places) > 1 else ""
                note(f"{what}: {places[0]}{more}")
