"""Runs, gathered into what a report compares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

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

    def over_seeds(self, figure: Callable[[Run], float]) -> Estimate:
        values = list(map(figure, self.runs))
        return Estimate(fmean(values), stdev(values) if len(values) > 1 else None)

    def mean(self, key: str) -> float:
        return fmean(run[key] for run in self.runs)

    def against(self, other: "Entry") -> Estimate:
        """Points of error over the other's on the same frames, with a 95 % interval.

        Neighbouring frames are alike, and corruptions share their images. So the interval is over
        blocks, each of which holds the same stretch of every domain.
        """
        gaps = self._blocks() - other._blocks()
        gap = self.mean("mean_error") - other.mean("mean_error")
        if len(gaps) < 2:
            return Estimate(gap)
        return Estimate(gap, float(T_95[len(gaps) - 2] * gaps.std(ddof=1) / np.sqrt(len(gaps))))

    def _blocks(self) -> np.ndarray:
        domains = [errors for run in self.runs for errors in frame_errors(run).values()]
        count = min(BLOCKS, *map(len, domains))
        means = [[block.mean() for block in np.array_split(errors, count)] for errors in domains]
        return np.array(np.mean(means, axis=0))


def frame_errors(run: Run) -> dict[str, np.ndarray]:
    """In percent, by domain."""
    stored = run["frame_errors"].items()
    return {name: np.frombuffer(bytes.fromhex(errors), np.uint8) for name, errors in stored}


def domain_score(run: Run, name: str, key: str = "error") -> float:
    return float(next(domain[key] for domain in run["domains"] if domain["name"] == name))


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
        return min(self.entries, key=lambda entry: entry.mean("mean_error"))

    @property
    def domains(self) -> list[str]:
        return list(self.frozen.runs[0]["frame_errors"])

    def full_title(self, title: str) -> str:
        order = "" if self.order == "given" else self.order
        return ", ".join(filter(None, [title, self.label, order]))


def comparisons(merged: Sequence[Results]) -> list[Comparison]:
    """Replays of the same set-up join. A variant that two of them ran with one seed counts once."""
    setups = list(dict.fromkeys(map(_setup, merged)))
    differing = [
        place for place, values in enumerate(zip(*setups, strict=True)) if len(set(values)) > 1
    ]
    labels = [", ".join(setup[place] for place in differing[:1]) for setup in setups]
    if len(set(labels)) < len(labels):
        labels = [", ".join(setup[place] for place in differing) for setup in setups]
    found: dict[tuple[str, str], Comparison] = {}
    for results in merged:
        label = labels[setups.index(_setup(results))]
        for run in results["runs"]:
            comparison = found.setdefault(
                (label, run["order"]), Comparison(results, label, run["order"])
            )
            frozen = next(r for r in results["runs"] if r["order"] == run["order"])
            _add(comparison.entries, run | {"time": run["seconds"] / frozen["seconds"]})
    return list(found.values())


def _add(entries: list[Entry], run: Run) -> None:
    entry = next((entry for entry in entries if entry.name == run["name"]), None)
    if entry is None:
        entries.append(Entry(run["name"], [run]))
    elif run["method"] != "source" and all(run["seed"] != other["seed"] for other in entry.runs):
        entry.runs.append(run)


def _setup(results: Results) -> tuple[str, ...]:
    model, domains = results["model"], results["runs"][0]["domains"]
    return (
        Path(model["name"]).name,
        results["benchmark"],
        results["protocol"],
        f"severity {results['severity']}",
        f"batches of {results['batch_size']}",
        f"{sum(domain['samples'] for domain in domains)} frames",
        "×".join(map(str, model["input_size"][::-1])),
        model["precision"],
        f"weights {model['fingerprint'][:8]}",
        results["data"],
        " ".join(sorted(domain["name"] for domain in domains)),
    )
