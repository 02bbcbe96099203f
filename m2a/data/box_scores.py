"""A detector's average precision, in percent, and its error in counts."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from m2a.data.boxes import BoxRows
from m2a.errors import DataError

CLASS, CROWD, CONFIDENCE = 4, 5, 5  # columns, after the corners
THRESHOLDS = np.arange(1, 100) / 100
MOST_OF_A_CLASS = 100  # in a frame. COCO's rule: less confident boxes than these aren't scored


def load_scorer(purpose: str = "scoring boxes") -> ModuleType:
    try:
        return import_module("faster_coco_eval")
    except ImportError as error:
        raise DataError(f"{purpose} needs the `detection` extra: {error}") from error


@dataclass
class BoxTally:
    """Keeps each frame's true and found boxes, since AP ranks the boxes of all frames together."""

    classes: int
    frames: list[tuple[BoxRows, BoxRows, Any]] = field(default_factory=list)
    _scored: NDArray[np.float64] | None = field(default=None, init=False)

    def add(self, true: ArrayLike, found: ArrayLike, threshold: ArrayLike) -> None:
        """Rows of left, top, right, bottom as shares, the class, and then crowd or confidence.

        Boxes are counted from the threshold, which may be one for each.
        """
        true, found = (np.array(rows, np.float64).reshape(-1, 6) for rows in (true, found))
        self.frames.append((true, found, threshold))
        self._scored = None

    def only(self, places: Iterable[int]) -> Self:
        """The tally of some of the frames."""
        return replace(self, frames=[self.frames[place] for place in places])

    def counted_from(self, threshold: float) -> Self:
        return replace(self, frames=[(true, found, threshold) for true, found, _ in self.frames])

    @property
    def true(self) -> NDArray[np.int64]:
        """Boxes by class, without the crowds."""
        counts = (self._counts(true, true[:, CROWD] == 0) for true, _, _ in self.frames)
        return sum(counts, np.zeros(self.classes)).astype(np.int64)

    @property
    def ap(self) -> float:
        """Over IoU 0.50 to 0.95, and over the classes that the truth holds."""
        return _percent(self._precisions())

    @property
    def ap50(self) -> float:
        return _percent(self._precisions()[:1])

    @property
    def class_aps(self) -> dict[int, float]:
        present = np.flatnonzero(self.true)
        return {int(i): _percent(self._precisions()[..., n]) for n, i in enumerate(present)}

    @property
    def count_error(self) -> float:
        """In boxes for each frame, whatever their classes."""
        errors = [abs(self._surplus(*frame).sum()) for frame in self.frames]
        return float(sum(errors) / max(len(errors), 1))

    @property
    def class_count_errors(self) -> dict[int, float]:
        """Of the classes that were labelled or counted."""
        errors = np.sum([abs(self._surplus(*frame)) for frame in self.frames], 0)
        shown = np.flatnonzero(errors + self.true)
        return {int(i): float(errors[i] / len(self.frames)) for i in shown}

    def best_threshold(self) -> float:
        """The one that counts each class best. Of equally good ones, the middle one."""
        errors = np.zeros(len(THRESHOLDS))
        for true, found, _ in self.frames:
            errors += abs(self._surplus(true, found, THRESHOLDS[:, None])).sum(1)
        best = THRESHOLDS[errors == errors.min()]
        return float(best[len(best) // 2])

    def _surplus(self, true: BoxRows, found: BoxRows, threshold: Any) -> NDArray[np.float64]:
        """By how many a frame's count of each class is too high."""
        counts = self._counts(found, found[:, CONFIDENCE] >= threshold)
        return counts - self._counts(true, true[:, CROWD] == 0)

    def _counts(self, rows: BoxRows, counted: NDArray[np.bool_]) -> NDArray[np.float64]:
        """From (…, boxes) to (…, classes)."""
        one_hot = rows[:, CLASS, None] == np.arange(self.classes)
        return np.asarray(counted @ one_hot.astype(float))

    def _precisions(self) -> NDArray[np.float64]:
        """By IoU, recall and class, for the classes that the truth holds."""
        if self._scored is not None:
            return self._scored
        scorer, classes = load_scorer(), np.flatnonzero(self.true).tolist()
        if not classes:
            return np.zeros((1, 1, 0))
        true = scorer.COCO(_as_coco([frame[0] for frame in self.frames], classes, "iscrowd"))
        found = scorer.COCO(_as_coco([frame[1] for frame in self.frames], classes, "score"))
        scoring = scorer.COCOeval_faster(true, found, "bbox", print_function=lambda *_: None)
        scoring.params.maxDets = [MOST_OF_A_CLASS]
        scoring.params.areaRng, scoring.params.areaRngLbl = scoring.params.areaRng[:1], ["all"]
        scoring.evaluate()
        scoring.accumulate()
        self._scored = np.array(scoring.eval["precision"][..., 0, 0])
        return self._scored


def _as_coco(frames: list[BoxRows], classes: list[int], last_column: str) -> dict[str, Any]:
    """Shares do as well as pixels, since stretching a frame changes no IoU."""
    rows = ((image, row) for image, boxes in enumerate(frames, 1) for row in boxes.tolist())
    annotations = [
        {
            "id": number,
            "image_id": image,
            "category_id": int(index),
            "bbox": [left, top, right - left, bottom - top],
            "area": (right - left) * (bottom - top),
            "iscrowd": 0,
            last_column: int(last) if last_column == "iscrowd" else last,
        }
        for number, (image, (left, top, right, bottom, index, last)) in enumerate(rows, 1)
    ]
    return {
        "images": [{"id": image} for image in range(1, len(frames) + 1)],
        "categories": [{"id": index} for index in classes],
        "annotations": annotations,
    }


def _percent(precisions: NDArray[np.float64]) -> float:
    return float(100 * precisions.mean()) if precisions.size else 0.0
