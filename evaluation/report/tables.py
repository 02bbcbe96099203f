"""What the report's tables hold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, pstdev

from evaluation.report import published
from evaluation.report.comparisons import Comparison
from evaluation.report.entries import AP, ERROR, Entry, Estimate

Row = dict[str, Estimate]
MOST_CLASSES = 24
# A table is made of each of these figures that the runs have.
BY_DOMAIN = {
    "error": "Error, %",
    "mean_iou": "Mean IoU, %",
    "ap": "AP, %",
    "ap50": "AP50, %",
    "count_error": "Count error, boxes a frame",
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
    found = [_by_domain(key, compared) for key in BY_DOMAIN]
    found += [_ap_against_frozen(compared)]
    found += [Table("class_iou", "IoU by class, %", _class_means("class_iou", compared))]
    for measure in (ERROR, AP):  # which share no table
        alike = [each for each in compared if each.measure is measure]
        for table in (_summary(alike), _gains(alike)) if alike else ():
            renamed = replace(table, name=f"{table.name}-ap", title=f"{table.title}, for detectors")
            found += [renamed if measure is AP and len(alike) < len(compared) else table]
    found += [_by_labels(compared), *(_by_class(key, compared) for key in BY_CLASS)]
    yield from (table for table in found if table.rows)
    for number, comparison in enumerate(filter(published.errors, compared), 1):
        errors = published.errors(comparison).items()
        rows = {name: {"published error, %": Estimate(error)} for name, error in errors}
        title = comparison.full_title("Published in the paper, not measured here")
        yield Table(f"published-{number}", title, rows, published.differences(comparison))


def _entries(compared: Sequence[Comparison]) -> Iterator[tuple[str, Entry, Comparison]]:
    return ((c.full_title(entry.name), entry, c) for c in compared for entry in c.entries)


def _by_domain(key: str, compared: Sequence[Comparison]) -> Table:
    compared = [each for each in compared if each.frozen.has(key)]
    rows = {
        name: {domain or "mean": entry.figure(key, domain) for domain in (*c.domains, None)}
        for name, entry, c in _entries(compared)
    }
    return Table(key, BY_DOMAIN[key], rows, SEEDS if _is_seeded(compared) else "")


def _ap_against_frozen(compared: Sequence[Comparison]) -> Table:
    rows = {
        name: {d or "mean": entry.against(c.frozen, domain=d) for d in (*c.domains, None)}
        for name, entry, c in _entries(compared)
        if entry.measure is AP and entry is not c.frozen
    }
    note = "Points of AP over the frozen model's on the same frames, with 95 % intervals."
    return Table("ap_against_frozen", "AP against frozen", rows, note)


def _by_class(key: str, compared: Sequence[Comparison]) -> Table:
    """With no more classes than a page has room for."""
    table = Table(key, BY_CLASS[key], rows := _class_means(key, compared))
    if len(table.columns) <= MOST_CLASSES:
        return table
    ranks = {c: pstdev(row[c].value for row in rows.values() if c in row) for c in table.columns}
    why = "differ most between rows"
    if key == "class_ap":  # a class with a box or two differs most by chance
        boxes = [each.frozen.domains()[0].get("class_boxes", {}) for each in compared]
        ranks, why = {c: sum(of.get(c, 0) for of in boxes) for c in ranks}, "have the most boxes"
    shown = sorted(ranks, key=ranks.__getitem__, reverse=True)[:MOST_CLASSES]
    kept = {name: {c: row[c] for c in shown if c in row} for name, row in rows.items()}
    note = f"These {MOST_CLASSES} classes {why}. results.json has them all."
    return replace(table, rows=kept, note=note)


def _class_means(key: str, compared: Sequence[Comparison]) -> dict[str, Row]:
    """Over seeds and domains, but an IoU is given for each domain."""
    rows: dict[str, Row] = {}
    for name, entry, _ in _entries(compared):
        scores = defaultdict(list)
        for domain in entry.domains():
            for label, score in domain.get(key, {}).items():
                scores[f"{domain['name']}: {label}" if key == "class_iou" else label].append(score)
        if scores:
            rows[name] = {column: Estimate(fmean(each)) for column, each in scores.items()}
    return rows


def _is_seeded(compared: Sequence[Comparison]) -> bool:
    return any(len(entry.runs) > 1 for _, entry, _ in _entries(compared))


def _gains(compared: Sequence[Comparison]) -> Table:
    def row(entry: Entry, gain: Estimate) -> Row:
        return {
            f"{entry.measure.name}, %": Estimate(entry.score),
            "this part buys": gain,
            "time": Estimate(entry.mean("time")),
            "passes": Estimate(entry.mean("forward_passes") + entry.mean("backward_passes")),
        }

    rows = {}
    for name, entry, comparison in _entries(compared):
        if before := comparison.part_before(entry):
            frozen = comparison.frozen
            rows[comparison.full_title(frozen.name)] = row(frozen, Estimate(0))
            rows[name] = row(entry, entry.gain_over(before))
    note = (
        "Each row adds one part of the default stream. What it buys is in points of "
        f"{compared[0].measure.name} on the same frames, with a 95 % interval. Time and passes are "
        "in all, against the frozen model's."
    )
    return Table("gains", "What bought what", rows, note)


def _by_labels(compared: Sequence[Comparison]) -> Table:
    rows = dict[str, Row]()
    for comparison in (each for each in compared if each.curves):
        frozen = comparison.frozen
        for curve in ([frozen], *comparison.curves):
            for entry in curve:
                row = rows[comparison.full_title(entry.name)] = {
                    "labels": Estimate(entry.labels),
                    "error, %": entry.figure("error"),
                    "the labels buy": entry.gain_over(curve[0]),
                }
                if frozen.score:
                    row["of frozen's errors, %"] = Estimate(100 * entry.score / frozen.score)
    note = (
        "Labels are of the first half of the images, and every row is scored on the second. What "
        "they buy is in points of error against the same variant without labels, with a 95 % "
        "interval."
    )
    note += f" Beside error, {SEEDS}" if _is_seeded(compared) else ""
    return Table("labels", "Error against labels", rows, note)


def _summary(compared: Sequence[Comparison]) -> Table:
    """A row for each variant, with the orders side by side."""
    rows, in_all_orders = defaultdict[str, Row](dict), defaultdict(list)
    measure, several_orders = compared[0].measure, len({each.order for each in compared}) > 1
    for _, entry, comparison in _entries(compared):
        name = ", ".join(filter(None, [entry.name, comparison.label]))
        prefix = f"{comparison.order}: " if several_orders else ""
        rows[name] |= {prefix + key: score for key, score in _scores(entry, comparison)}
        in_all_orders[name].append(entry)
    for name, entries in in_all_orders.items():
        for key in ("time", "forward_passes", "backward_passes"):
            rows[name][key.replace("_", " ")] = Estimate(fmean(e.mean(key) for e in entries))
        rows[name]["trained values"] = Estimate(entries[0].trained_values)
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


def _scores(entry: Entry, comparison: Comparison) -> Iterator[tuple[str, Estimate]]:
    yield f"{entry.measure.name}, %", entry.figure(entry.measure.key)
    yield "against frozen", entry.against(comparison.frozen)
    yield "against the best", entry.against(comparison.best)
    if entry.has("calibration_error"):
        yield "calibration error, %", Estimate(entry.mean("calibration_error"))
    if entry.measure is AP:
        yield "AP50, %", Estimate(entry.mean("ap50"))
        yield "count error", Estimate(entry.mean("count_error"))
        yield "count error against frozen", entry.against(comparison.frozen, "count_error")
        yield "threshold, %", Estimate(100 * entry.domains()[0]["threshold"])
