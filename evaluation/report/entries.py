"""Runs, gathered into what a report compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from evaluation.protocols import PASSES
from evaluation.report.measures import AP, ERROR, Measure
from evaluation.report.severity import severity_of, without_clean_severity
from evaluation.results import Results, Run

BLOCKS = 20
# Student's t at 95 %, for 2 to 20 blocks.
T_95 = (
    12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23,
    2.20, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11, 2.10, 2.09,
)  # fmt: skip


@dataclass(frozen=True)
class Estimate:
    value: float
    spread: float | None = None


@dataclass(frozen=True)
class Entry:
    """One variant, with a run for each seed."""

    name: str
    runs: list[Run]
    place: int = 0  # among the whole report's methods, which gives it its look in every chart

    @property
    def is_frozen(self) -> bool:
        return bool(self.runs[0]["method"] == "source")

    @property
    def blocks(self) -> int:
        """How many its intervals rest on."""
        return len(self._blocks(self.measure.key))

    def over_seeds(self, figure: Callable[[Run], float]) -> Estimate:
        values = list(map(figure, self.runs))
        return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)

    def mean(self, key: str) -> float:
        return fmean(run[key] for run in self.runs)

    @property
    def measure(self) -> Measure:
        return ERROR if ERROR.mean in self.runs[0] else AP

    @property
    def score(self) -> float:
        return self.mean(self.measure.mean)

    def by_domain(self, key: str, domain: str | None = None) -> Estimate:
        """Over the seeds, in one domain or else in the mean of all."""
        return self.over_seeds(lambda run: fmean(d[key] for d in _domains(run, domain)))

    def against(self, other: "Entry", key: str = "", domain: str | None = None) -> Estimate:
        """Points over the other's on the same frames, with a 95 % interval.

        Neighbouring frames are alike, and corruptions share their images. So the interval is over
        blocks, each of which holds the same stretch of every domain.
        """
        key = key or self.measure.key
        ours, theirs = (
            side.by_domain(key, domain).value if domain else side.mean(f"mean_{key}")
            for side in (self, other)
        )
        gaps = self._blocks(key, domain) - other._blocks(key, domain)
        if len(gaps) < 2:
            return Estimate(ours - theirs)
        standard_error = float(gaps.std(ddof=1) / np.sqrt(len(gaps)))
        return Estimate(ours - theirs, T_95[len(gaps) - 2] * standard_error)

    def gain_over(self, other: "Entry") -> Estimate:
        return self.against(other) if self.measure.higher_is_better else other.against(self)

    def _blocks(self, key: str, domain: str | None = None) -> np.ndarray:
        """The figure in each block. AP has the jackknife's pseudo-values, less a constant."""
        if key == AP.key:
            without = [d["ap_without_block"] for run in self.runs for d in _domains(run, domain)]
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
    return sorted(entries, key=lambda e: -e.measure.as_accuracy(e.score))


def frame_errors(run: Run) -> dict[str, np.ndarray]:
    """By domain: in percent, or a detector's in boxes."""
    stored = run["frame_errors"].items()
    return {name: np.frombuffer(bytes.fromhex(errors), np.uint8) for name, errors in stored}


def _domains(run: Run, name: str | None) -> list[dict[str, Any]]:
    return [domain for domain in run["domains"] if name in (None, domain["name"])]


@dataclass(frozen=True)
class Comparison:
    """Variants of one model on the same frames in the same order. The frozen model is first."""

    results: Results
    label: str  # what tells it from the report's other set-ups; empty if there are none
    order: str
    entries: list[Entry] = field(default_factory=list)

    @property
    def frozen(self) -> Entry:
        return self.entries[0]

    @property
    def best(self) -> Entry:
        return ranked(self.entries)[0]

    @property
    def measure(self) -> Measure:
        return self.frozen.measure

    @property
    def domains(self) -> list[str]:
        return list(self.frozen.runs[0]["frame_errors"])

    @property
    def frames(self) -> tuple[Any, ...]:
        """It's equal for comparisons that were scored on the same frames."""
        results, domains = self.results, self.frozen.runs[0]["domains"]
        return (
            *(results[key] for key in ("benchmark", "protocol", "data", "id_list")),
            results["model"]["task"],
            severity_of(results),
            self.order,
            *((domain["name"], domain["samples"]) for domain in domains),
        )

    def has(self, key: str) -> bool:
        """Whether its runs have this figure."""
        return key in self.frozen.runs[0]

    def full_title(self, title: str) -> str:
        order = "" if self.order == "given" else self.order
        return ", ".join(filter(None, [title, self.label, order]))


def comparisons(merged: Sequence[Results]) -> list[Comparison]:
    """Replays of the same set-up join. A variant that two of them ran with one seed counts once."""
    merged = [each | {"runs": list(map(without_clean_severity, each["runs"]))} for each in merged]
    methods = (run["name"] for each in merged for run in each["runs"] if run["method"] != "source")
    places = {name: place for place, name in enumerate(dict.fromkeys(methods))}
    setups = list(dict.fromkeys(map(_setup, merged)))
    labels = _labels(setups)
    found: dict[tuple[str, str], Comparison] = {}
    for results in merged:
        label = labels[setups.index(_setup(results))]
        repeats = PASSES if results["protocol"] == "shuffled" else 1
        for run in results["runs"]:
            comparison = found.setdefault(
                (label, run["order"]), Comparison(results, label, run["order"])
            )
            frozen = next(r for r in results["runs"] if r["order"] == run["order"])
            derived = {"time": run["seconds"] / frozen["seconds"], "repeats": repeats}
            _add(comparison.entries, run | derived, places.get(run["name"], 0))
    return list(found.values())


def _add(entries: list[Entry], run: Run, place: int) -> None:
    entry = next((entry for entry in entries if entry.name == run["name"]), None)
    if entry is None:
        entries.append(Entry(run["name"], [run], place))
    elif run["method"] != "source" and all(run["seed"] != other["seed"] for other in entry.runs):
        entry.runs.append(run)


def _labels(setups: Sequence[tuple[str, ...]]) -> list[str]:
    """With only the parts that help to tell them apart, since sentences hold these names."""
    labels: list[tuple[str, ...]] = [()] * len(setups)
    for parts in zip(*setups, strict=True):
        longer = [(*label, part) for label, part in zip(labels, parts, strict=True)]
        if len(set(longer)) > len(set(labels)):
            labels = longer
    return list(map(", ".join, labels))


def _setup(results: Results) -> tuple[str, ...]:
    model, domains = results["model"], results["runs"][0]["domains"]
    return (
        Path(model["name"]).name,
        results["benchmark"],
        results["protocol"],
        severity_of(results) or "no corruption",
        f"batches of {results['batch_size']}",
        f"{sum(domain['samples'] for domain in domains)} frames",
        "×".join(map(str, model["input_size"][::-1])),
        model["precision"],
        f"weights {model['fingerprint'][:8]}",
        results["data"],
        " ".join(sorted(domain["name"] for domain in domains)),
    )
