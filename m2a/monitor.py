"""How a stream is doing, without labels.

Adapting raises confidence whether or not it helps, so drift is read from the frozen model's.
"""

from dataclasses import dataclass, field, replace
from itertools import accumulate

from torch import Tensor

BINS = 20
RECENT_FRAMES = 64
BASELINE_FRAMES = 64
NO_COUNTS = (0.0,) * BINS


def weight_of(new: int, earlier: int, window: int = RECENT_FRAMES) -> float:
    """The weight of new frames in a moving average that starts as a plain mean."""
    return max(new / (earlier + new), 1 - (1 - 1 / window) ** new)


def per_frame(values: Tensor) -> Tensor:
    """The mean over pixels, where there are any."""
    return values.float().reshape(len(values), -1).mean(1)


def confidence(logits: Tensor) -> Tensor:
    return per_frame(logits.softmax(1).amax(1))


@dataclass(frozen=True)
class Histogram:
    counts: tuple[float, ...] = NO_COUNTS
    total: float = 0.0

    def adding(self, confidences: Tensor) -> "Histogram":
        counts = tuple(a + b for a, b in zip(self.counts, _binned(confidences), strict=True))
        return Histogram(counts, self.total + confidences.sum().item())


@dataclass(frozen=True)
class Monitor:
    """Figures from frames that both the adapted and the frozen model have seen."""

    compared: int = 0
    adapted_confidence: float = 0.0
    frozen_confidence: float = 0.0
    agreement: float = 0.0
    histograms: dict[str, Histogram] = field(
        default_factory=lambda: {"adapted": Histogram(), "frozen": Histogram()}
    )
    lit: int = 0  # compared frames that weren't dark; only those count for drift
    recent: tuple[float, ...] = NO_COUNTS  # shares of the frozen model's confidence, by bin
    baseline: tuple[float, ...] = NO_COUNTS

    def comparing(self, adapted: Tensor, frozen: Tensor, dark: Tensor) -> "Monitor":
        ours, theirs = confidence(adapted), confidence(frozen)
        agreed = per_frame(adapted.argmax(1) == frozen.argmax(1))
        weight = weight_of(len(ours), self.compared)

        def moved(average: float, values: Tensor) -> float:
            return average + weight * (values.mean().item() - average)

        return replace(
            self._with_lit(theirs[~dark]),
            compared=self.compared + len(ours),
            adapted_confidence=moved(self.adapted_confidence, ours),
            frozen_confidence=moved(self.frozen_confidence, theirs),
            agreement=moved(self.agreement, agreed),
            histograms={
                "adapted": self.histograms["adapted"].adding(ours),
                "frozen": self.histograms["frozen"].adding(theirs),
            },
        )

    def _with_lit(self, confidences: Tensor) -> "Monitor":
        if not (count := len(confidences)):
            return self
        weight, lit = weight_of(count, self.lit), self.lit + count
        pairs = zip(self.recent, _binned(confidences), strict=True)
        recent = tuple(share + weight * (new / count - share) for share, new in pairs)
        first_period = lit >= BASELINE_FRAMES and not any(self.baseline)
        return replace(
            self, lit=lit, recent=recent, baseline=recent if first_period else self.baseline
        )

    @property
    def drift(self) -> float | None:
        """The Kolmogorov–Smirnov distance between recent and baseline confidence."""
        if not any(self.baseline):
            return None
        gaps = accumulate(now - then for now, then in zip(self.recent, self.baseline, strict=True))
        return max(map(abs, gaps))


def _binned(confidences: Tensor) -> list[float]:
    bins = ((confidences * BINS).ceil().long() - 1).clamp(0, BINS - 1)
    return bins.bincount(minlength=BINS).float().tolist()
