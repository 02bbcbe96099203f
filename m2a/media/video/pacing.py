"""Choosing the frames that a stream's tracks need. A still scene needs next to none."""

import math
from collections.abc import Callable

import numpy as np

from m2a.media.video.timing import Thinning

STILL_SECONDS = 6  # between frames of a still scene, which keep the camera's status up to date
GLANCE_SECONDS = 0.1  # between two looks for motion
THUMBNAIL, LEAST_CELL = (128, 72), 3  # a cell of fewer pixels a side would show their noise
LEAST_LEVELS, IN_NOISE = 5, 9  # a cell has changed by more than both; the second, in median changes
LEAST_CELLS = 3
RESTLESS_WEIGHT, MOST_RESTLESS = 0.2, 0.01  # cells that change all the time, as a clock's do


class Pacer:
    def __init__(self) -> None:
        self.seconds: float | None = None  # the last prediction's `next_frame_seconds`
        self.begin(Thinning(None))

    def begin(self, usual: Thinning) -> None:
        """A new reading. While there are no `seconds`, it takes what `usual` takes."""
        self._usual = usual
        self._taken = self._glanced = self._offered = -math.inf  # times
        self._cells: np.ndarray | None = None  # of the last frame that was taken
        self._restless: np.ndarray = np.zeros(0)

    def takes(self, time: float, thumbnail: Callable[[], np.ndarray]) -> bool:
        """`thumbnail` gives the frame in grey, at `thumbnail_size`."""
        early, self._offered = min(time - self._offered, 1) / 2 + 1e-3, time
        if not self.seconds:
            if is_due := self._usual.takes(time):
                self._taken, self._cells = time, None
            return is_due
        waited = time + early - self._taken  # so the nearest frame is taken, and not the next
        if waited < self.seconds or time + early - self._glanced < min(
            GLANCE_SECONDS, self.seconds
        ):
            return False
        self._glanced, cells = time, thumbnail().astype(np.int16)
        if cells.shape != self._restless.shape:
            self._cells, self._restless = None, np.zeros(cells.shape)
        changed = cells >= 0 if self._cells is None else _changed(cells - self._cells)
        restless = self._restless > 0.5
        moving = changed & ~restless if restless.mean() < MOST_RESTLESS else changed
        if np.count_nonzero(moving) < LEAST_CELLS and waited < STILL_SECONDS:
            return False
        self._restless += RESTLESS_WEIGHT * (changed - self._restless)
        self._taken, self._cells = time, cells
        return True


def thumbnail_size(*sides: int) -> list[int]:
    return [min(side // LEAST_CELL + 1, most) for side, most in zip(sides, THUMBNAIL, strict=True)]


def _changed(differences: np.ndarray) -> np.ndarray:
    sizes = abs(differences)
    changed: np.ndarray = sizes > max(LEAST_LEVELS, IN_NOISE * np.median(sizes[::4, ::4]))
    return changed
