"""One variant's figures, and whether its lead over another is more than luck."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from statistics import fmean, stdev
from typing import Any, NamedTuple, Self

import numpy as np

from evaluation.results import MEANS, Run

BLOCKS = 20
# With fewer, luck alone puts one side ahead in every block more than one time in 20.
LEAST_BLOCKS = 6
# A segmenter's frame errors are stored in whole points, so a smaller gap may show no spread.
STORED_STEP = 1.0
# Student's t at 95 %, for 2 to 20 blocks.
T_95 = (
    12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23,
    2.20, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11, 2.10, 2.09,
)  # fmt: skip


class Measure(NamedTuple):
    """The one figure by which entries are ranked, and the words for it."""

    key: str
    name: str
    accuracy: str  # the name of its form in which more is better
    frame_error: str  # what `frame_errors` holds
    frame_error_unit: str


ERROR = Measure("error", "error", "accuracy", "error", "%")
AP = Measure("ap", "AP", "AP", "count error", "boxes a frame")


class Estimate(NamedTuple):
    value: float
    spread: float | None = None


class Verdict(Enum):
    BEYOND_CHANCE = "is beyond chance"
    WITHIN_CHANCE = "is within chance"
    SEEDS_DISAGREE = "doesn't hold with every seed"
    TOO_FEW_FRAMES = "can't be told from chance on so few frames"


@dataclass(frozen=True)
class Entry:
    """One variant, with a run for each seed."""

    name: str
    runs: list[Run]
    place: int = 0  # among the whole report's methods, which gives it its look in every chart

    @property
    def is_frozen(self) -> bool:
        return self.runs[0]["method"] == "source" and not self.labels

    @property
    def labels(self) -> int:
        return int(self.runs[0].get("labels", 0))

    @property
    def trained_values(self) -> int:
        """A stream has them even if its budget or its learning rate leaves them as they are."""
        run = self.runs[0]
        trains = self.mean("backward_passes") and run["settings"].get("learning_rate") != 0
        return int(run["trained_values"]) if trains else 0

    @property
    def measure(self) -> Measure:
        return ERROR if self.has(ERROR.key) else AP

    @property
    def score(self) -> float:
        return self.mean(self.measure.key)

    def accuracy(self, seed: int | None = None) -> float:
        """The score, such that more is better: with that seed if it has it, and else with all."""
        score = Entry("", [run for run in self.runs if run["seed"] == seed] or self.runs).score
        return score if self.measure is AP else 100 - score

    def has(self, key: str) -> bool:
        return MEANS.get(key, key) in self.runs[0]

    def mean(self, key: str) -> float:
        return self.figure(key).value

    def figure(self, key: str, domain: str | None = None) -> Estimate:
        """Over the seeds, in one domain or else in the whole run."""
        if domain:
            values = [each[key] for each in self.domains(domain)]
        else:
            values = [run[MEANS.get(key, key)] for run in self.runs]
        return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)

    def domains(self, name: str | None = None) -> list[dict[str, Any]]:
        return [d for run in self.runs for d in run["domains"] if name in (None, d["name"])]

    def against(self, other: Self, key: str = "", domain: str | None = None) -> Estimate:
        """Points over the other's on the same frames, with a 95 % interval.

        Neighbouring frames are alike, and corruptions share their images. So the interval is over
        blocks, each of which holds the same stretch of every domain.
        """
        key = key or self.measure.key
        gap = self.figure(key, domain).value - other.figure(key, domain).value
        gaps = self._blocks(key, domain) - other._blocks(key, domain)
        if len(gaps) < 2:
            return Estimate(gap)
        return Estimate(gap, T_95[len(gaps) - 2] * float(gaps.std(ddof=1) / np.sqrt(len(gaps))))

    def gain_over(self, other: Self) -> Estimate:
        return self.against(other) if self.measure is AP else other.against(self)

    def beats(self, other: Self) -> bool:
        return self.verdict_over(other) is Verdict.BEYOND_CHANCE

    def verdict_over(self, other: Self) -> Verdict:
        """Figures are rounded first, so it agrees with what is printed."""
        if len(self._blocks(self.measure.key)) < LEAST_BLOCKS:
            return Verdict.TOO_FEW_FRAMES
        lead = self.gain_over(other)
        if round(lead.value, 1) <= round(lead.spread or STORED_STEP, 1):
            return Verdict.WITHIN_CHANCE
        # The interval is of the mean over seeds, which one lucky seed can carry.
        seeds = {run["seed"] for side in (self, other) if len(side.runs) > 1 for run in side.runs}
        holds = all(self.accuracy(seed) > other.accuracy(seed) for seed in seeds)
        return Verdict.BEYOND_CHANCE if holds else Verdict.SEEDS_DISAGREE

    def _blocks(self, key: str, domain: str | None = None) -> np.ndarray:
        """The figure in each block. AP has the jackknife's pseudo-values, less a constant."""
        if key == AP.key:
            without = [each["ap_without_block"] for each in self.domains(domain)]
            return np.array((1 - len(without[0])) * np.mean(without, axis=0))
        domains = [
            one_pass
            for run in self.runs
            for errors in frame_errors(run).values()
            # Meeting the same images again is no new evidence, so their passes share blocks.
            for one_pass in np.array_split(errors, min(run.get("repeats", 1), len(errors)))
        ]
        count = min(BLOCKS, *map(len, domains))
        means = [[block.mean() for block in np.array_split(errors, count)] for errors in domains]
        return np.array(np.mean(means, axis=0))


def ranked(entries: Sequence[Entry]) -> list[Entry]:
    """The best first. Equals keep their order."""
    return sorted(entries, key=Entry.accuracy, reverse=True)


def frame_errors(run: Run) -> dict[str, np.ndarray]:
    """By domain: in percent, or a detector's in boxes."""
    stored = run["frame_errors"].items()
    return {name: np.frombuffer(bytes.fromhex(errors), np.uint8) for name, errors in stored}


def capitalised(name: str) -> str:
    """Unlike `str.capitalize`, it leaves AP as it is."""
    return name[0].upper() + name[1:]
