"""Error and intersection over union, in percent."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

UNLABELLED = -1


class Tally:
    """Counts right and wrong answers by class. An `UNLABELLED` truth is passed over."""

    def __init__(self, classes: int) -> None:
        self.right, self.true, self.predicted = np.zeros((3, classes), np.int64)

    def add(self, truth: ArrayLike, predicted: ArrayLike) -> None:
        truth, predicted = np.ravel(truth), np.ravel(predicted)
        truth, predicted = truth[truth >= 0], predicted[truth >= 0]
        self.right += np.bincount(truth[truth == predicted], minlength=len(self.right))
        self.true += np.bincount(truth, minlength=len(self.right))
        self.predicted += np.bincount(predicted, minlength=len(self.right))

    @property
    def error(self) -> float:
        return float(100 * (1 - self.right.sum() / max(self.true.sum(), 1)))

    @property
    def class_errors(self) -> dict[int, float]:
        return self._of_present_classes(self.true - self.right, self.true)

    @property
    def class_ious(self) -> dict[int, float]:
        return self._of_present_classes(self.right, self.true + self.predicted - self.right)

    @property
    def mean_iou(self) -> float:
        """Over the classes that the truth holds, so that every method has the same divisor."""
        return sum(self.class_ious.values()) / max(len(self.class_ious), 1)

    def _of_present_classes(
        self, part: NDArray[np.int64], whole: NDArray[np.int64]
    ) -> dict[int, float]:
        return {int(i): float(100 * part[i] / whole[i]) for i in np.flatnonzero(self.true)}
