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
        return _percents(self.true - self.right, self.true)

    @property
    def class_recalls(self) -> dict[int, float]:
        return _percents(self.right, self.true)

    @property
    def class_ious(self) -> dict[int, float]:
        unions = self.true + self.predicted - self.right
        return _percents(self.right, unions * (self.true > 0))

    @property
    def mean_iou(self) -> float:
        """Over the classes that the truth holds, so that every method has the same divisor."""
        return sum(self.class_ious.values()) / max(len(self.class_ious), 1)


class TagTally(Tally):
    """For a 0 or a 1 for each class. A frame is right only if all of them are."""

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.frames = np.zeros(2, np.int64)  # those that are right, and those that are wrong

    def add(self, truth: ArrayLike, predicted: ArrayLike) -> None:
        true, found = (np.reshape(tags, (-1, len(self.true))) > 0 for tags in (truth, predicted))
        self.right += (true & found).sum(0)
        self.true += true.sum(0)
        self.predicted += found.sum(0)
        self.frames += np.bincount((true != found).any(1), minlength=2)

    @property
    def error(self) -> float:
        return float(100 * self.frames[1] / max(self.frames.sum(), 1))

    @property
    def class_precisions(self) -> dict[int, float]:
        """Of the classes that were answered."""
        return _percents(self.right, self.predicted)

    @property
    def class_f1s(self) -> dict[int, float]:
        """Of the classes that were true or answered."""
        return _percents(2 * self.right, self.true + self.predicted)


def _percents(part: NDArray[np.int64], whole: NDArray[np.int64]) -> dict[int, float]:
    return {int(i): float(100 * part[i] / whole[i]) for i in np.flatnonzero(whole)}
