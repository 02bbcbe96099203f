"""A replay's scores: `results.json`, and the tables on the terminal."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from rich.table import Table

from m2a.data.scores import Tally

FORMAT = {"format": "m2a-results", "version": 1}
Run = dict[str, Any]


def score(tallies: Mapping[str, Tally], frames: Mapping[str, int], model: Mapping[str, Any]) -> Run:
    """Error in percent, of frames or of pixels. Means weigh every domain alike."""
    domains: list[dict[str, Any]] = [
        {"name": name, "error": tally.error, "samples": frames[name]}
        for name, tally in tallies.items()
    ]
    run = {"mean_error": fmean(domain["error"] for domain in domains), "domains": domains}
    if model["task"] == "segmentation":
        for domain, tally in zip(domains, tallies.values(), strict=True):
            domain["mean_iou"] = tally.mean_iou
            domain["class_iou"] = {model["labels"][i]: iou for i, iou in tally.class_ious.items()}
        run["mean_iou"] = fmean(domain["mean_iou"] for domain in domains)
    return run


def write_results(folder: Path, results: Mapping[str, Any]) -> None:
    partial = folder / "results.json.part"
    partial.write_text(json.dumps(FORMAT | dict(results), indent=1) + "\n", encoding="utf-8")
    partial.replace(folder / "results.json")


def tables(runs: Sequence[Run]) -> Iterator[Table]:
    if "mean_iou" not in runs[0]:
        yield _table("Error, %", runs, lambda run: _by_domain(run, "error"))
        return
    yield _table("Mean IoU, %", runs, lambda run: _by_domain(run, "mean_iou"))
    yield _table("IoU by class, %", runs, _by_class)


def _by_domain(run: Run, key: str) -> dict[str, float]:
    figures = {domain["name"]: domain[key] for domain in run["domains"]}
    return figures | {"mean": fmean(figures.values())}


def _by_class(run: Run) -> dict[str, float]:
    return {
        f"{domain['name']}: {label}": iou
        for domain in run["domains"]
        for label, iou in domain["class_iou"].items()
    }


def _table(title: str, runs: Sequence[Run], figures: Callable[[Run], dict[str, float]]) -> Table:
    """One column for each variant, with the mean and standard deviation over its seeds."""
    columns = defaultdict(list)
    for run in runs:
        columns[run["name"]].append(figures(run))
    table = Table("", title=title)
    for name in columns:
        table.add_column(name, justify="right")
    for row in figures(runs[0]):
        if row == "mean":
            table.add_section()
        table.add_row(row, *(_cell([seed[row] for seed in seeds]) for seeds in columns.values()))
    return table


def _cell(values: list[float]) -> str:
    return f"{fmean(values):.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")
