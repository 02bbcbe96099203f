"""YOLOX: (cells, 5 + classes), with an offset and a log size in cells, and then objectness.

Exported with `--decode_in_inference`, it has centre and size in pixels instead.
"""

from functools import cached_property, lru_cache

import numpy as np

from m2a.models.decoders.arrays import Arrays, are_scores, corners_of, first
from m2a.models.decoders.base import Canvas
from m2a.models.decoders.boxes import LEAST_SCORE, BoxDecoder, Boxes
from m2a.models.letterbox import Letterbox


class YoloX(BoxDecoder):
    preprocessing = Letterbox((640, 640), (0, 0, 0), (1 / 255,) * 3, centred=False, rounds=False)
    channels = "bgr"
    most_overlap = 0.65  # as its authors measure AP

    def fits(self) -> bool:
        rows, cells = first(self.sample), _cells(self.canvas.height, self.canvas.width)
        return len(rows) == len(cells) and are_scores(rows[:, 5:])

    def count_classes(self) -> int:
        return int(first(self.sample).shape[1]) - 5

    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        rows = first(outputs)
        kept = np.flatnonzero(rows[:, 4] >= LEAST_SCORE)
        found = rows[kept]
        if not self._is_decoded:
            cells = _cells(canvas.height, canvas.width)[kept]
            found[:, :2] = (found[:, :2] + cells[:, :2]) * cells[:, 2:]
            found[:, 2:4] = np.exp(found[:, 2:4]) * cells[:, 2:]
        return Boxes.of_best_classes(corners_of(found), found[:, 5:], found[:, 4])

    @cached_property
    def _is_decoded(self) -> bool:
        """Offsets lie around 0.5, and centres around the middle of the frame."""
        return bool(first(self.sample)[:, 0].mean() > self.canvas.width / 4)


@lru_cache(maxsize=8)
def _cells(height: int, width: int) -> np.ndarray:
    """The column, row and stride of each."""
    grids = ((stride, np.ndindex(height // stride, width // stride)) for stride in (8, 16, 32))
    return np.array([(x, y, stride) for stride, grid in grids for y, x in grid], np.float32)
