"""A detector's average precision, in percent, and its error in counts."""

from collections.abc import Iterable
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


def load_scorer() -> ModuleType:
    try:
        return import_module("faster_coco_eval")
    except ImportError as error:
        raise DataError(f"scoring boxes needs the `detection` extra: {error}") from error


class BoxTally:
    """Keeps each frame's true and found boxes, since AP ranks the boxes of all frames together."""

    def __init__(self, classes: int) -> None:
        self.classes = classes
        self.frames: list[tuple[BoxRows, BoxRows, Any]] = []
        self._precision: NDArray[np.float64] | None = None

    def add(self, true: ArrayLike, found: ArrayLike, threshold: ArrayLike) -> None:
        """Rows of left, top, right, bottom as shares, the class, and then crowd or confidence.

        Boxes are counted from the threshold, which may be one for each.
        """
        true, found = (np.array(rows, np.float64).reshape(-1, 6) for rows in (true, found))
        self.frames.append((true, found, threshold))
        self._precision = None

    def only(self, places: Iterable[int]) -> Self:
        """The tally of some of the frames."""
        part = type(self)(self.classes)
        part.frames = [self.frames[place] for place in places]
        return part

    @property
    def true(self) -> NDArray[np.int64]:
        """Boxes by class, without the crowds."""
        return np.asarray(self._true_counts().sum(0))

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
        return float(abs(self._surplus().sum(1)).sum() / max(len(self.frames), 1))

    @property
    def class_count_errors(self) -> dict[int, float]:
        """Of the classes that were labelled or counted."""
        errors = abs(self._surplus()).sum(0)
        shown = np.flatnonzero(errors + self.true)
        return {int(i): float(errors[i] / len(self.frames)) for i in shown}

    def best_threshold(self) -> float:
        """The one that counts each class best. Of equally good ones, the middle one."""
        true = self._true_counts()
        errors = np.array([abs(self._found_counts(t) - true).sum() for t in THRESHOLDS])
        best = THRESHOLDS[errors == errors.min()]
        return float(best[len(best) // 2])

    def _surplus(self) -> NDArray[np.int64]:
        return self._found_counts() - self._true_counts()

    def _true_counts(self) -> NDArray[np.int64]:
        return self._counts(true[true[:, CROWD] == 0] for true, _, _ in self.frames)

    def _found_counts(self, threshold: float | None = None) -> NDArray[np.int64]:
        return self._counts(
            found[found[:, CONFIDENCE] >= (own if threshold is None else threshold)]
            for _, found, own in self.frames
        )

    def _counts(self, frames: Iterable[BoxRows]) -> NDArray[np.int64]:
        """By frame and class."""
        rows = [np.bincount(f[:, CLASS].astype(int), minlength=self.classes) for f in frames]
        return np.array(rows, np.int64).reshape(len(rows), self.classes)

    def _precisions(self) -> NDArray[np.float64]:
        """By IoU, recall and class, for the classes that the truth holds."""
        if self._precision is None:
            self._precision = self._score(np.flatnonzero(self.true).tolist())
        return self._precision

    def _score(self, classes: list[int]) -> NDArray[np.float64]:
        scorer = load_scorer()
        if not classes:
            return np.zeros((1, 1, 0))
        true = scorer.COCO(_as_coco([frame[0] for frame in self.frames], classes, "iscrowd"))
        found = scorer.COCO(_as_coco([frame[1] for frame in self.frames], classes, "score"))
        scoring = scorer.COCOeval_faster(true, found, "bbox", print_function=lambda *_: None)
        scoring.params.maxDets = [MOST_OF_A_CLASS]
        scoring.params.areaRng, scoring.params.areaRngLbl = scoring.params.areaRng[:1], ["all"]
        scoring.evaluate()
        scoring.accumulate()
        return np.array(scoring.eval["precision"][..., 0, 0])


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
