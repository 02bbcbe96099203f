"""What the report's tables hold."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from statistics import fmean, pstdev

from evaluation.report import published
from evaluation.report.entries import Comparison, Entry, Estimate
from evaluation.report.measures import AP, ERROR

Row = dict[str, Estimate]
MOST_CLASSES = 24
# A table is made of each figure that the runs have. The first key is a run's, and then a domain's.
BY_DOMAIN = {
    ("mean_error", "error"): "Error, %",
    ("mean_iou", "mean_iou"): "Mean IoU, %",
    ("mean_ap", "ap"): "AP, %",
    ("mean_ap50", "ap50"): "AP50, %",
    ("mean_count_error", "count_error"): "Count error, boxes a frame",
}
BY_CLASS = {
    "class_recall": "Recall by class, %",
    "class_precision": "Precision by class, %",
    "class_f1": "F1 by class, %",
    "class_ap": "AP by class, %",
}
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
    return (table for table in _tables(compared) if table.rows)


def _tables(compared: Sequence[Comparison]) -> Iterator[Table]:
    for (mean, key), title in BY_DOMAIN.items():
        yield _by_domain(key, title, [each for each in compared if each.has(mean)])
    note = "Points of AP over the frozen model's on the same frames, with 95 % intervals."
    yield Table("ap_against_frozen", "AP against frozen", _rows(compared, _ap_gains), note)
    yield Table("class_iou", "IoU by class, %", _rows(compared, _class_ious))
    for measure in (ERROR, AP):  # which share no table
        alike = [each for each in compared if each.measure is measure]
        for table in (_summary(alike), _gains(alike)) if alike else ():
            renamed = replace(table, name=f"{table.name}-ap", title=f"{table.title}, for detectors")
            yield renamed if measure is AP and len(alike) < len(compared) else table
    yield from (_by_class(key, title, compared) for key, title in BY_CLASS.items())
    for number, comparison in enumerate(filter(published.applies, compared), 1):
        scores = published.errors(comparison).items()
        yield Table(
            f"published-{number}",
            comparison.full_title("Published in the paper, not measured here"),
            {name: {"published error, %": Estimate(error)} for name, error in scores},
            published.differences(comparison),
        )


def _rows(
    compared: Sequence[Comparison], row: Callable[[Comparison, Entry], Row]
) -> dict[str, Row]:
    """Of each entry that has one."""
    rows = {c.full_title(entry.name): row(c, entry) for c in compared for entry in c.entries}
    return {name: cells for name, cells in rows.items() if cells}


def _by_domain(key: str, title: str, compared: Sequence[Comparison]) -> Table:
    def row(comparison: Comparison, entry: Entry) -> Row:
        return {name or "mean": entry.by_domain(key, name) for name in (*comparison.domains, None)}

    return Table(key, title, _rows(compared, row), SEEDS if _is_seeded(compared) else "")


def _ap_gains(comparison: Comparison, entry: Entry) -> Row:
    frozen, names = comparison.frozen, (*comparison.domains, None)
    if entry.measure is not AP or entry is frozen:
        return {}
    return {name or "mean": entry.against(frozen, domain=name) for name in names}


def _class_ious(comparison: Comparison, entry: Entry) -> Row:
    return _class_means(entry, "class_iou", "{domain}: {label}")


def _by_class(key: str, title: str, compared: Sequence[Comparison]) -> Table:
    """With no more classes than a page has room for."""
    table = Table(key, title, _rows(compared, lambda _, entry: _class_means(entry, key)))
    if len(table.columns) <= MOST_CLASSES:
        return table
    rows = table.rows.values()
    ranks = {c: pstdev(row[c].value for row in rows if c in row) for c in table.columns}
    why = "differ most between rows"
    if key == "class_ap":  # a class with a box or two differs most by chance
        boxes = [each.frozen.runs[0]["domains"][0].get("class_boxes", {}) for each in compared]
        ranks, why = {c: sum(of.get(c, 0) for of in boxes) for c in ranks}, "have the most boxes"
    shown = sorted(ranks, key=ranks.__getitem__, reverse=True)[:MOST_CLASSES]
    kept = {name: {c: row[c] for c in shown if c in row} for name, row in table.rows.items()}
    note = f"These {MOST_CLASSES} classes {why}. results.json has them all."
    return replace(table, rows=kept, note=note)


def _class_means(entry: Entry, key: str, column: str = "{label}") -> Row:
    scores = defaultdict(list)
    for domain in (domain for run in entry.runs for domain in run["domains"]):
        for label, score in domain.get(key, {}).items():
            scores[column.format(domain=domain["name"], label=label)].append(score)
    return {name: Estimate(fmean(each)) for name, each in scores.items()}


def _is_seeded(compared: Sequence[Comparison]) -> bool:
    return any(len(entry.runs) > 1 for comparison in compared for entry in comparison.entries)


def _gains(compared: Sequence[Comparison]) -> Table:
    rows: dict[str, Row] = {}
    for comparison in compared:
        by_name = {entry.name: entry for entry in comparison.entries}
        for entry in comparison.entries:
            if before := by_name.get(entry.runs[0].get("adds_to", "")):
                for each, against in ((comparison.frozen, None), (entry, before)):
                    rows[comparison.full_title(each.name)] = _gain(each, against)
    note = (
        "Each row adds one part of the default stream. What it buys is in points of "
        f"{compared[0].measure.name} on the same frames, with a 95 % interval. Time and passes are "
        "in all, against the frozen model's."
    )
    return Table("gains", "What bought what", rows, note)


def _gain(entry: Entry, before: Entry | None) -> Row:
    return {
        entry.measure.label: Estimate(entry.score),
        "this part buys": entry.gain_over(before) if before else Estimate(0),
        "time": Estimate(entry.mean("time")),
        "passes": Estimate(entry.mean("forward_passes") + entry.mean("backward_passes")),
    }


def _summary(compared: Sequence[Comparison]) -> Table:
    """A row for each variant, with the orders side by side."""
    rows: dict[str, Row] = {}
    costs: dict[str, list[Entry]] = {}
    measure = compared[0].measure
    several_orders = len({comparison.order for comparison in compared}) > 1
    for comparison in compared:
        for entry in comparison.entries:
            scores = {
                measure.label: entry.over_seeds(itemgetter(measure.mean)),
                "against frozen": entry.against(comparison.frozen),
                "against the best": entry.against(comparison.best),
            }
            if "calibration_error" in entry.runs[0]:
                scores["calibration error, %"] = Estimate(entry.mean("calibration_error"))
            if measure is AP:
                scores |= _box_scores(entry, comparison.frozen)
            name = ", ".join(filter(None, [entry.name, comparison.label]))
            prefix = f"{comparison.order}: " if several_orders else ""
            rows.setdefault(name, {}).update({prefix + key: value for key, value in scores.items()})
            costs.setdefault(name, []).append(entry)
    for name, entries in costs.items():
        for key in ("time", "forward_passes", "backward_passes"):
            rows[name][key.replace("_", " ")] = Estimate(fmean(e.mean(key) for e in entries))
        rows[name]["trained values"] = Estimate(entries[0].runs[0]["trained_values"])
        if sizes := [r["state_bytes"] for e in entries for r in e.runs if "state_bytes" in r]:
            rows[name]["state, MB"] = Estimate(max(sizes) / 2**20)
    note = (
        f"Differences are points of {measure.name} on the same frames, with 95 % intervals. Time "
        "is against the frozen model's. Passes are for each frame, the answer included."
    )
    if measure is AP:
        note += " Count error is in boxes a frame, of those at or over the threshold."
    note += f" Beside {measure.name}, {SEEDS}" if _is_seeded(compared) else ""
    return Table("summary", "Summary", rows, note)


def _box_scores(entry: Entry, frozen: Entry) -> Row:
    return {
        "AP50, %": Estimate(entry.mean("mean_ap50")),
        "count error": Estimate(entry.mean("mean_count_error")),
        "count error against frozen": entry.against(frozen, "count_error"),
        "threshold, %": Estimate(100 * entry.runs[0]["domains"][0]["threshold"]),
    }
