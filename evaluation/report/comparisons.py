"""Replays' runs, gathered by the set-up that they had."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluation.corruptions import CORRUPTIONS
from evaluation.protocols import PASSES
from evaluation.report.entries import Entry, Measure, ranked
from evaluation.results import Results, Run, without_clean_severity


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
        results = self.results
        data = (results[key] for key in ("benchmark", "protocol", "data", "id_list"))
        domains = ((domain["name"], domain["samples"]) for domain in self.frozen.domains())
        kind = results["model"]["task"], severity_of(results), _part_scored(results)
        return *data, *domains, *kind, self.order

    @property
    def curves(self) -> list[list[Entry]]:
        """Each variant that was taught, from no labels to the most."""
        taught = sorted((e for e in self.entries if e.labels), key=lambda entry: entry.labels)
        found = (
            [entry, *(each for each in taught if each.runs[0].get("untaught") == entry.name)]
            for entry in self.entries
        )
        return [curve for curve in found if len(curve) > 1]

    def named(self, name: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.name == name), None)

    def part_before(self, entry: Entry) -> Entry | None:
        """The default stream with one part less, if the entry is among its parts."""
        return self.named(entry.runs[0].get("adds_to", ""))

    def add(self, run: Run, place: int) -> None:
        """A variant that two replays ran with one seed counts once."""
        if not (entry := self.named(run["name"])):
            self.entries.append(Entry(run["name"], [run], place))
        elif not entry.is_frozen and all(run["seed"] != other["seed"] for other in entry.runs):
            entry.runs.append(run)

    def full_title(self, title: str) -> str:
        order = "" if self.order == "given" else self.order
        return ", ".join(filter(None, [title, self.label, order]))


def comparisons(merged: Sequence[Results]) -> list[Comparison]:
    """Replays of the same set-up join."""
    merged = [each | {"runs": list(map(without_clean_severity, each["runs"]))} for each in merged]
    runs = (run for each in merged for run in each["runs"])
    methods = (run["name"] for run in runs if run["method"] != "source" or run.get("labels"))
    places = {name: place for place, name in enumerate(dict.fromkeys(methods))}
    found: dict[tuple[str, str], Comparison] = {}
    for results, label in zip(merged, _labels(merged), strict=True):
        repeats = PASSES if results["protocol"] == "shuffled" else 1
        for run in results["runs"]:
            frozen = next(each for each in results["runs"] if each["order"] == run["order"])
            derived = {"time": run["seconds"] / frozen["seconds"], "repeats": repeats}
            key = label, run["order"]
            comparison = found.setdefault(key, Comparison(results, *key))
            comparison.add(run | derived, places.get(run["name"], 0))
    return list(found.values())


def severity_of(results: Results) -> str:
    """In words. It's empty for clean images and for scenarios, though the flag is recorded."""
    scored = {domain["name"].split(",")[0] for domain in results["runs"][0]["domains"]}
    # A stream may adapt on corruptions, and be scored on clean images alone.
    if scored.isdisjoint(CORRUPTIONS) and not results["data"].startswith("corruptions generated"):
        return ""
    if results["protocol"] == "severities":
        return "severities 1, 3 and 5"
    return f"severity {results['severity']}"


def _part_scored(results: Results) -> str:
    return "second half" if results.get("teach") else "whole stream"


def _labels(merged: Sequence[Results]) -> list[str]:
    """With only the parts that help to tell set-ups apart, since sentences hold these names."""
    labels: list[tuple[str, ...]] = [()] * len(merged)
    for parts in zip(*map(_setup, merged), strict=True):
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
        _part_scored(results),
        f"batches of {results['batch_size']}",
        f"{sum(domain['samples'] for domain in domains)} frames",
        "×".join(map(str, model["input_size"][::-1])),
        model["precision"],
        f"weights {model['fingerprint'][:8]}",
        results["data"],
        " ".join(sorted(domain["name"] for domain in domains)),
    )
