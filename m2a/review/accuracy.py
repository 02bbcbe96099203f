"""From labelled frames to accuracies with 95 % intervals.

Agreed and disputed frames are estimated apart, and then weighed by how many of each the stream has
seen. So labelling more than their share of disputed frames sharpens the difference without moving
it. The parts' intervals are joined by Zou and Donner's method (MOVER).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from operator import methodcaller
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from m2a.review.questions import Question
from m2a.review.sample import ReviewFrame

Z = NormalDist().inv_cdf(0.975)
UNEVEN = 1.0  # labels that are spread at random depart by more about one time in four
LEAST_CHANCE = 1e-12
RARE = 0.25  # a kind of frame with no greater share needs no label, and only widens the interval

Interval = tuple[float, float]
Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Accuracy:
    """Shares from 0 to 1. An answer is right if all its tags or counts are."""

    labelled: int
    served: float | None  # None for a segmenter, or while a common kind of frame has no label
    frozen: float | None
    difference: float
    served_interval: Interval | None
    frozen_interval: Interval | None
    difference_interval: Interval
    better: Literal["served", "frozen", "undecided"]
    since: datetime  # the first and the last of the labelled frames
    until: datetime
    served_count_error: float | None  # a detector's, in objects a frame
    frozen_count_error: float | None


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Stratum:
    """The agreed frames, or the disputed ones."""

    size: float  # in the stream, from the first labelled frame to the last
    weights: Floats  # of its labelled frames; they sum to 1
    errors: NDArray[np.int_]  # (labelled frames, 2): the served answer's and the frozen one's
    were_asked: NDArray[np.bool_]
    is_taught: bool = False

    @property
    def labels(self) -> float:
        """Kish's effective number. Uneven weights make it smaller."""
        return float(1 / np.square(self.weights).sum())

    def allowing_for_asking(self, estimate: Callable[["Stratum"], Estimate]) -> Estimate:
        """Had an asked-for frame not been there, one like it would have been labelled in its place.

        So leaving its label out is too harsh, and the upper end allows that it is answered right.
        """
        errors = self.errors * np.stack([~self.were_asked, np.ones_like(self.were_asked)], 1)
        return replace(estimate(self), high=estimate(replace(self, errors=errors)).high)

    def accuracy(self, column: int) -> Estimate:
        """With Wilson's interval, or after teaching Clopper and Pearson's upper end."""
        if not len(self.weights):
            return Estimate(0.5, 0, 1)
        right, n = float(self.weights @ (self.errors[:, column] == 0)), self.labels
        middle = (right + Z**2 / (2 * n)) / (1 + Z**2 / n)
        reach = Z * math.sqrt(abs(right * (1 - right)) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
        high = middle + reach
        if self.is_taught and right < 1 - 1e-9:  # Wilson's upper end is too low at so few errors
            high = max(high, float(betaincinv(n * right + 1, n * (1 - right), 0.975)))
        return Estimate(right, middle - reach, high)

    def difference(self) -> Estimate:
        """With Bonett and Price's interval for paired shares."""
        if not len(self.weights):
            return Estimate(0, -1, 1)
        ours, theirs = (self.errors == 0).T
        won, lost = float(self.weights @ (ours > theirs)), float(self.weights @ (ours < theirs))
        n = self.labels
        up, down = (n * won + 1) / (n + 2), (n * lost + 1) / (n + 2)
        reach = Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
        return Estimate(won - lost, max(up - down - reach, -1), min(up - down + reach, 1))


def measure(question: Question, frames: Sequence[ReviewFrame]) -> Accuracy | None:
    """From those that have labels. They must all be the served model's, and of one day."""
    used = [frame for frame in frames if frame.label is not None]
    if not used:
        return None
    strata = agreed, disputed = [_stratum(question, used, kind) for kind in (False, True)]
    size = agreed.size + disputed.size
    share = disputed.size / size
    share_error = math.sqrt(abs(used[-1].seen.variance - used[0].seen.variance)) / size

    def joined(ours: Estimate, theirs: Estimate, least: float) -> tuple[float, Interval]:
        value = (1 - share) * ours.value + share * theirs.value
        by_share = Z * share_error * (theirs.value - ours.value)
        below = (1 - share) * (ours.value - ours.low), share * (theirs.value - theirs.low)
        above = (1 - share) * (ours.high - ours.value), share * (theirs.high - theirs.value)
        low, high = value - math.hypot(*below, by_share), value + math.hypot(*above, by_share)
        return min(max(value, least), 1), (max(low, least), min(high, 1))

    # Where the two gave the same answer, no label is needed to know that neither is better,
    # unless teaching or a track's later crops have changed that answer since.
    may_differ = any(f.answer is not None or f.untaught is not None or f.track for f in used)
    is_settled = question.gives_truth and not may_differ
    among_agreed, among_disputed = (s.allowing_for_asking(Stratum.difference) for s in strata)
    among_agreed = Estimate(0, 0, 0) if is_settled else among_agreed
    difference, interval = joined(among_agreed, among_disputed, -1)
    if not disputed.size:  # by the rule of three, this many disputes may yet have gone unseen
        unseen = min(3 / (size * used[-1].chance), 1)
        interval = min(interval[0], -unseen), max(interval[1], unseen)
    known = question.gives_truth and all(len(s.weights) or s.size <= RARE * size for s in strata)

    def accuracy(column: int) -> tuple[float, Interval] | tuple[None, None]:
        ours, theirs = (s.allowing_for_asking(methodcaller("accuracy", column)) for s in strata)
        return joined(ours, theirs, 0) if known else (None, None)

    served, frozen = accuracy(0), accuracy(1)
    counts = known and isinstance(used[0].label, dict)
    errors = sum(s.size / size * (s.weights @ s.errors) for s in strata) + np.zeros(2)
    return Accuracy(
        labelled=len(used),
        served=served[0],
        frozen=frozen[0],
        difference=difference,
        served_interval=served[1],
        frozen_interval=frozen[1],
        difference_interval=interval,
        better="served" if interval[0] > 0 else "frozen" if interval[1] < 0 else "undecided",
        since=datetime.fromtimestamp(used[0].time, UTC),
        until=datetime.fromtimestamp(used[-1].time, UTC),
        served_count_error=float(errors[0]) if counts else None,
        frozen_count_error=float(errors[1]) if counts else None,
    )


def _stratum(question: Question, labelled: Sequence[ReviewFrame], disputed: bool) -> Stratum:
    def place(frame: ReviewFrame) -> float:
        return frame.seen.disputed if disputed else frame.seen.agreed

    frames = sorted((frame for frame in labelled if frame.disputed == disputed), key=place)
    start = min(place(frame) - (frame.disputed == disputed) for frame in labelled)
    end = max(map(place, labelled))
    if not frames:
        return Stratum(end - start, np.empty(0), np.empty((0, 2), int), np.empty(0, bool))
    errors = [question.errors(f.now, f.frozen, f.label) for f in frames if f.label is not None]
    # A rare dispute is kept whenever it is screened, which early frames more often are.
    highest_key = max(LEAST_CHANCE, *(frame.key for frame in frames))
    weights = np.array([1 / min(frame.chance, highest_key) for frame in frames])
    weights = _spread(np.array([place(frame) for frame in frames]), weights, start, end)
    asked, is_taught = np.array([f.asked for f in frames]), frames[0].answer is not None
    return Stratum(end - start, weights / weights.sum(), np.array(errors, int), asked, is_taught)


def _spread(places: Floats, weights: Floats, start: float, end: float) -> Floats:
    """How many frames of the stretch from `start` to `end` each label stands for.

    Labels from several sittings crowd in some hours. So a stretch is cut where its labels depart
    most from an even spread, as in the Kolmogorov–Smirnov test, until each part's are about even.
    """
    shares, length = weights / weights.sum(), max(end - start, 1)
    # A cut may follow a label at once, or come just before the next.
    cuts = np.stack([places[:-1], np.maximum(places[1:] - 1, places[:-1])])
    gaps = np.abs(shares.cumsum()[:-1] - (cuts - start) / length)
    if not gaps.size or gaps.max() <= UNEVEN * np.linalg.norm(shares):
        return np.asarray(shares * length)
    side, last = np.unravel_index(gaps.argmax(), gaps.shape)
    cut, earlier, later = float(cuts[side, last]), slice(last + 1), slice(last + 1, None)
    return np.concatenate(
        [
            _spread(places[earlier], weights[earlier], start, cut),
            _spread(places[later], weights[later], cut, end),
        ]
    )
