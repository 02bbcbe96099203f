"""What the report's tables hold."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from statistics import fmean, pstdev

from evaluation.report import published
from evaluation.report.entries import Comparison, Entry, Estimate, by_measure, domain_score
from evaluation.report.measures import AP

Row = dict[str, Estimate]
MOST_CLASSES = 24
BY_LABEL = {
    "class_recall": "Recall by class, %",
    "class_precision": "Precision by class, %",
    "class_f1": "F1 by class, %",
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
    groups = by_measure(compared)
    for alike in groups:
        if alike[0].measure is AP:
            yield from _box_tables(alike, alone=len(groups) == 1)
        else:
            yield from _class_tables(alike)


def _box_tables(compared: Sequence[Comparison], *, alone: bool) -> Iterator[Table]:
    yield _by_domain("ap", "AP, %", compared)
    if any(len(comparison.entries) > 1 for comparison in compared):
        yield _ap_against_frozen(compared)
    yield _by_domain("ap50", "AP50, %", compared)
    yield _by_domain("count_error", "Count error, boxes a frame", compared)
    if by_class := _class_ap(compared):
        yield by_class
    for table in filter(None, [_summary(compared), _gains(compared)]):
        # Other models' tables in the same report have these names.
        renamed = replace(table, name=f"{table.name}-ap", title=f"{table.title}, for detectors")
        yield table if alone else renamed


def _class_tables(compared: Sequence[Comparison]) -> Iterator[Table]:
    yield _by_domain("error", "Error, %", compared)
    if segmenters := [c for c in compared if "mean_iou" in c.frozen.runs[0]]:
        yield _by_domain("mean_iou", "Mean IoU, %", segmenters)
        yield _by_class(segmenters)
    yield _summary(compared)
    yield from filter(None, (_by_label(key, title, compared) for key, title in BY_LABEL.items()))
    if gains := _gains(compared):
        yield gains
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


def _ap_against_frozen(compared: Sequence[Comparison]) -> Table:
    rows = {
        c.full_title(entry.name): {name: entry.ap_against(c.frozen, name) for name in c.domains}
        | {"mean": entry.ap_against(c.frozen)}
        for c in compared
        for entry in c.entries[1:]
    }
    note = "Points of AP over the frozen model's on the same frames, with 95 % intervals."
    return Table("ap_against_frozen", "AP against frozen", rows, note)


def _by_label(key: str, title: str, compared: Sequence[Comparison]) -> Table | None:
    """Results of the first release have no recall, and only tags have the others."""
    table = _class_means(key, title, compared)

    def spread(label: str) -> float:
        return pstdev(row[label].value for row in table.rows.values() if label in row)

    return _foremost(table, spread, "differ most between rows")


def _class_ap(compared: Sequence[Comparison]) -> Table | None:
    """A class with a box or two differs most by chance, so the commonest are shown."""
    boxes = Counter[str]()
    for comparison in compared:
        boxes.update(comparison.frozen.runs[0]["domains"][0]["class_boxes"])
    table = _class_means("class_ap", "AP by class, %", compared)
    return _foremost(table, boxes.__getitem__, "have the most boxes")


def _class_means(key: str, title: str, compared: Sequence[Comparison]) -> Table:
    rows: dict[str, Row] = {}
    for comparison in compared:
        for entry in comparison.entries:
            by_class = defaultdict(list)
            for domain in (domain for run in entry.runs for domain in run["domains"]):
                for label, score in domain.get(key, {}).items():
                    by_class[label].append(score)
            if by_class:
                name = comparison.full_title(entry.name)
                rows[name] = {label: Estimate(fmean(each)) for label, each in by_class.items()}
    return Table(key, title, rows)


def _foremost(table: Table, rank: Callable[[str], float], why: str) -> Table | None:
    """With no more classes than a page has room for."""
    if len(table.columns) <= MOST_CLASSES:
        return table if table.rows else None
    shown = sorted(table.columns, key=rank, reverse=True)[:MOST_CLASSES]
    rows = {
        name: {label: row[label] for label in shown if label in row}
        for name, row in table.rows.items()
    }
    note = f"These {MOST_CLASSES} classes {why}. results.json has them all."
    return replace(table, rows=rows, note=note)


def _gains(compared: Sequence[Comparison]) -> Table | None:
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
    return Table("gains", "What bought what", rows, note) if rows else None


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
            rows[name][key.replace("_", " ")] = Estimate(
                fmean(entry.mean(key) for entry in entries)
            )
        rows[name]["trained values"] = Estimate(entries[0].runs[0]["trained_values"])
        if sizes := [r["state_bytes"] for e in entries for r in e.runs if "state_bytes" in r]:
            rows[name]["state, MB"] = Estimate(max(sizes) / 2**20)
    note = (
        f"Differences are points of {measure.name} on the same frames, with 95 % intervals. Time "
        "is against the frozen model's. Passes are for each frame, the answer included."
    )
    if measure is AP:
        note += " Count error is in boxes a frame, of those at or over the threshold."
    seeded = any(len(entry.runs) > 1 for entries in costs.values() for entry in entries)
    note += f" Beside {measure.name}, {SEEDS}" if seeded else ""
    return Table("summary", "Summary", rows, note)


def _box_scores(entry: Entry, frozen: Entry) -> Row:
    return {
        "AP50, %": Estimate(entry.mean("mean_ap50")),
        "count error": Estimate(entry.mean("mean_count_error")),
        "count error against frozen": entry.frame_errors_against(frozen, "mean_count_error"),
        "threshold, %": Estimate(100 * entry.runs[0]["domains"][0]["threshold"]),
    }
