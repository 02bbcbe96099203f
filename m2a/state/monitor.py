"""Moving statistics that show how a stream is doing, without labels.

Adapting raises confidence whether or not it helps, so drift is read from the frozen model's.
"""

from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor

from m2a.averages import moving_weight
from m2a.equaliser.spectra import NO_SPECTRUM
from m2a.frames import Frames
from m2a.state.pending import PendingFrames
from m2a.stored import Stored
from m2a.tasks.base import Task
from m2a.values import replace

BINS = 20
BASELINE_FRAMES = 64
NO_COUNTS = (0.0,) * BINS
DRIFTING = 0.35, 0.25  # it begins over the first value, and lasts over the second


@dataclass(frozen=True)
class AnswerStats(Stored):
    """Over every frame that the stream has answered."""

    class_shares: Tensor
    frames: int = 0
    last_batch: int = 0  # its size
    entropy: float = 0.0
    dark_share: float = 0.0

    def update(self, task: Task, new: PendingFrames, served: Tensor) -> "AnswerStats":
        """`served` are the logits as the caller got them, after any smoothing."""
        weight = moving_weight(len(new), self.frames)
        shares = task.class_shares(served)[: len(self.class_shares)]  # without its own classes
        dark_share = sum(each.is_dark for each in new.frames.pictures) / len(new)
        return AnswerStats(
            class_shares=self.class_shares.lerp(shares, weight),
            frames=self.frames + len(new),
            last_batch=len(new),
            entropy=_lerp(self.entropy, task.learning.entropy(new.logits), weight),
            dark_share=self.dark_share + weight * (dark_share - self.dark_share),
        )


@dataclass(frozen=True)
class Histogram(Stored):
    counts: tuple[float, ...] = NO_COUNTS
    total: float = 0.0

    def update(self, confidences: Tensor) -> "Histogram":
        counts = tuple(a + b for a, b in zip(self.counts, _bin_counts(confidences), strict=True))
        return Histogram(counts, self.total + confidences.sum().item())


@dataclass(frozen=True)
class Comparison:
    """Both models' logits on the same frames."""

    frames: Frames | None  # None if they were repaired, which hides drift
    adapted: Tensor
    frozen: Tensor


@dataclass(frozen=True)
class Monitor(Stored):
    """Over the frames that both the adapted and the frozen model have seen."""

    compared: int = 0
    adapted_confidence: float = 0.0
    frozen_confidence: float = 0.0
    agreement: float = 0.0
    histograms: dict[str, Histogram] = field(
        default_factory=lambda: {"adapted": Histogram(), "frozen": Histogram()}
    )
    lit: int = 0  # watched frames that weren't dark; only those count for drift
    recent: tuple[float, ...] = NO_COUNTS  # shares of the frozen model's confidence, by bin
    baseline: tuple[float, ...] = NO_COUNTS
    baseline_spectrum: tuple[float, ...] = NO_SPECTRUM  # the log power of that period's frames
    replaced: bool = False  # whether an operator has set the baseline, in place of these two
    earlier_baseline: tuple[float, ...] = NO_COUNTS
    earlier_spectrum: tuple[float, ...] = NO_SPECTRUM
    is_drifting: bool = False

    def update(self, task: Task, comparison: Comparison) -> "Monitor":
        adapted, frozen = task.confidence(comparison.adapted), task.confidence(comparison.frozen)
        same = comparison.adapted is comparison.frozen  # then no boxes need pairing
        agreed = torch.ones(1) if same else task.agreement(comparison.adapted, comparison.frozen)
        weight = moving_weight(len(adapted), self.compared)
        return replace(
            self if comparison.frames is None else self.with_drift(comparison.frames, frozen),
            compared=self.compared + len(adapted),
            adapted_confidence=_lerp(self.adapted_confidence, adapted, weight),
            frozen_confidence=_lerp(self.frozen_confidence, frozen, weight),
            agreement=_lerp(self.agreement, agreed, weight),
            histograms={
                "adapted": self.histograms["adapted"].update(adapted),
                "frozen": self.histograms["frozen"].update(frozen),
            },
        )

    def with_drift(self, frames: Frames, confidences: Tensor) -> "Monitor":
        """From the frozen model's confidence in frames as they came."""
        confidences = confidences[[not each.is_dark for each in frames.pictures]]
        if not (count := len(confidences)):
            return self
        weight, lit = moving_weight(count, self.lit), self.lit + count
        pairs = zip(self.recent, _bin_counts(confidences), strict=True)
        recent = tuple(share + weight * (new / count - share) for share, new in pairs)
        first_period = lit >= BASELINE_FRAMES and not any(self.baseline)
        baseline = recent if first_period else self.baseline
        return replace(self, lit=lit, recent=recent, baseline=baseline).judged()

    def judged(self) -> "Monitor":
        return replace(self, is_drifting=(self.drift or 0) > DRIFTING[self.is_drifting])

    @property
    def drift(self) -> float | None:
        """The Kolmogorov–Smirnov distance between recent and baseline confidence."""
        if not any(self.baseline):
            return None
        gaps = accumulate(now - then for now, then in zip(self.recent, self.baseline, strict=True))
        return max(map(abs, gaps))


def _lerp(average: float, values: Tensor, weight: float) -> float:
    return average + weight * (values.mean().item() - average)


def _bin_counts(confidences: Tensor) -> list[float]:
    bins = ((confidences * BINS).ceil().long() - 1).clamp(0, BINS - 1)
    return bins.bincount(minlength=BINS).float().tolist()
