"""What the report's tables hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from evaluation.report import published
from evaluation.report.entries import Comparison, Entry, Estimate, domain_score

Row = dict[str, Estimate]
SEEDS = "± is the standard deviation over seeds."


@dataclass(frozen=True)
class Table:
    name: str  # of its file
    title: str
    rows: dict[str, Row]
    note: str = ""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


def tables(compared: Sequence[Comparison]) -> Iterator[Table]:
    yield _by_domain("error", "Error, %", compared)
    if segmenters := [c for c in compared if "mean_iou" in c.frozen.runs[0]]:
        yield _by_domain("mean_iou", "Mean IoU, %", segmenters)
        yield _by_class(segmenters)
    yield _summary(compared)
    for number, comparison in enumerate(filter(published.applies, compared)):
        scores = published.errors(comparison).items()
        yield Table(
            f"published-{number + 1}",
            comparison.full_title("Published in the paper, not measured here"),
            {name: {"published error, %": Estimate(error)} for name, error in scores},
            published.differences(comparison),
        )


def _by_domain(key: str, title: str, compared: Sequence[Comparison]) -> Table:
    def row(comparison: Comparison, entry: Entry) -> Row:
        return {
            name: entry.over_seeds(partial(domain_score, name=name, key=key))
            for name in comparison.domains
        } | {"mean": entry.over_seeds(lambda run: fmean(d[key] for d in run["domains"]))}

    rows = {c.full_title(entry.name): row(c, entry) for c in compared for entry in c.entries}
    seeded = any(len(entry.runs) > 1 for c in compared for entry in c.entries)
    return Table(key, title, rows, SEEDS if seeded else "")


def _by_class(compared: Sequence[Comparison]) -> Table:
    def row(entry: Entry) -> Row:
        by_seed = [
            {
                f"{d['name']}: {label}": iou
                for d in run["domains"]
                for label, iou in d["class_iou"].items()
            }
            for run in entry.runs
        ]
        return {name: Estimate(fmean(ious[name] for ious in by_seed)) for name in by_seed[0]}

    rows = {c.full_title(entry.name): row(entry) for c in compared for entry in c.entries}
    return Table("class_iou", "IoU by class, %", rows)


def _summary(compared: Sequence[Comparison]) -> Table:
    """A row for each variant, with the orders side by side."""
    rows: dict[str, Row] = {}
    costs: dict[str, list[Entry]] = {}
    several_orders = len({comparison.order for comparison in compared}) > 1
    for comparison in compared:
        for entry in comparison.entries:
            scores = {
                "error, %": entry.over_seeds(lambda run: run["mean_error"]),
                "against frozen": entry.against(comparison.frozen),
                "against the best": entry.against(comparison.best),
            }
            if "calibration_error" in entry.runs[0]:
                scores["calibration error, %"] = Estimate(entry.mean("calibration_error"))
            name = ", ".join(filter(None, [entry.name, comparison.label]))
            prefix = f"{comparison.order}: " if several_orders else ""
            rows.setdefault(name, {}).update({prefix + key: value for key, value in scores.items()})
            costs.setdefault(name, []).append(entry)
    for name, entries in costs.items():
        for key in ("time", "forward_passes", "backward_passes"):
            rows[name][key.replace("_", " ")] = Estimate(
                fmean(entry.mean(key) for entry in entries)
            )
        rows[name]["trained values"] = Estimate(entries[0].runs[0]["trained_values"])
    note = (
        "Differences are points of error on the same frames, with 95 % intervals. Time is against "
        "the frozen model's. Passes are for each frame, the answer included."
    )
    seeded = any(len(entry.runs) > 1 for entries in costs.values() for entry in entries)
    return Table("summary", "Summary", rows, note + (f" Beside error, {SEEDS}" if seeded else ""))
