"""The report's figures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from evaluation.charts import DASHES, FROZEN_LINE, FROZEN_STYLE, figure, method_style
from evaluation.report.comparisons import Comparison
from evaluation.report.entries import Entry, capitalised, frame_errors
from evaluation.results import Run
from evaluation.variants import as_word

LINES = 5  # in one chart, beside the frozen model's
MOST_NAMED_STAGES = 45
MOST_POINTS = 600
MARKS = 10  # on a line
MOST_NAMED_POINTS = 10
LEGEND: dict[str, Any] = {"loc": "outside right center", "frameon": False}


def figures(compared: Sequence[Comparison]) -> Iterator[Figure]:
    for comparison in compared:
        if comparison.curves:
            yield against_labels(comparison)
        rest = comparison.entries[1:]
        groups = [rest[start : start + LINES] for start in range(0, len(rest) or 1, LINES)]
        if 3 <= len(comparison.domains) <= MOST_NAMED_STAGES:
            yield from (radar(comparison, group) for group in groups)
        yield from (along_the_stream(comparison, group) for group in groups)
        yield from sweeps(comparison)
    yield from map(against_cost, compared)


def against_labels(comparison: Comparison) -> Figure:
    curves = comparison.curves
    chart = figure(comparison.full_title("Error against labels"), 9, max(4, 0.25 * len(curves) + 1))
    axes = chart.add_subplot(xlabel="labels", ylabel="error on the second half, %")
    axes.axhline(comparison.frozen.score, label="frozen", **FROZEN_LINE)
    for curve in curves:
        scores, spreads = zip(*(entry.figure("error") for entry in curve), strict=True)
        bars = [spread or 0 for spread in spreads]
        style = _style(curve[1] if curve[0].is_frozen else curve[0])
        name = f"{curve[0].name} + labels"
        axes.errorbar([entry.labels for entry in curve], scores, bars, label=name, **style)
    counts = sorted({entry.labels for curve in curves for entry in curve})
    axes.set_xscale("symlog", linthresh=counts[1], linscale=0.5)  # a logarithm's, with a zero
    axes.set_xticks(counts, list(map(str, counts)))
    axes.minorticks_off()
    axes.set_xlim(-0.1 * counts[1], 1.15 * counts[-1])
    axes.set_ylim(0)
    chart.legend(**LEGEND)
    return chart


def radar(comparison: Comparison, entries: Sequence[Entry]) -> Figure:
    names, measure = comparison.domains, comparison.measure
    chart = figure(comparison.full_title(f"{capitalised(measure.name)} by domain, %"), 10, 5.5)
    axes: Any = chart.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    angles = np.linspace(0, 2 * np.pi, len(names) + 1)
    for entry in (comparison.frozen, *entries):
        scores = [entry.figure(measure.key, name).value for name in names]
        axes.plot(angles, [*scores, scores[0]], label=entry.name, **_style(entry))
    axes.set_xticks(angles[:-1], names)
    for label, across in zip(axes.get_xticklabels(), np.sin(angles[:-1]).round(1), strict=True):
        label.set_horizontalalignment("left" if across > 0 else "right" if across < 0 else "center")
    axes.set_rlabel_position(180 / len(names))
    axes.set_ylim(0)
    chart.legend(**LEGEND)
    return chart


def along_the_stream(comparison: Comparison, entries: Sequence[Entry]) -> Figure:
    """Of the first seed, since another may meet the domains in another order."""
    stages = [stage for stage in comparison.frozen.runs[0]["stages"] if stage["frames"]]
    starts = [0, *accumulate(stage["frames"] for stage in stages)]
    window = min(max(starts[-1] // 30, 20), max(starts[-1] // 2, 1))
    shown, unit = comparison.measure.frame_error, comparison.measure.frame_error_unit
    chart = figure(comparison.full_title(f"{capitalised(shown)} along the stream"), 11, 4.6)
    axes = chart.add_subplot(
        xlabel="frame", ylabel=f"{shown}, {unit}, over {window} frames", xlim=(0, starts[-1])
    )
    for place, entry in enumerate((comparison.frozen, *entries)):
        sums = np.concatenate([[0], _in_stream_order(entry.runs[0]).cumsum()])
        firsts = np.arange(0, starts[-1] - window + 1, max(1, starts[-1] // MOST_POINTS))
        errors = (sums[firsts + window] - sums[firsts]) / window
        apart = max(len(firsts) // MARKS, 1)
        marks = (apart * place // (LINES + 1), apart)  # staggered, since lines often coincide
        axes.plot(firsts + window / 2, errors, label=entry.name, markevery=marks, **_style(entry))
    axes.grid(False, axis="x")
    axes.set_ylim(0)
    axes.vlines(starts[1:-1], 0, 1, "0.75", linewidth=0.6, transform=axes.get_xaxis_transform())
    if len(stages) <= MOST_NAMED_STAGES:
        top = axes.secondary_xaxis("top")
        top.set_xticks(starts[:-1], [s["name"] for s in stages], rotation=40, ha="left", size=8)
    chart.legend(**LEGEND)
    return chart


def sweeps(comparison: Comparison) -> Iterator[Figure]:
    """For each swept setting, a line through the variants that differ in nothing else."""
    lines: dict[str, dict[str, dict[str, Entry]]] = defaultdict(lambda: defaultdict(dict))
    keys = dict.fromkeys(key for entry in comparison.entries for key in entry.runs[0]["changes"])
    for key in keys:
        for entry in comparison.entries[1:]:
            run = entry.runs[0]
            others = " ".join(word for word in entry.name.split() if not word.startswith(f"{key}="))
            if key in (values := run["settings"] | run["changes"]):  # a merged replay may lack it
                lines[key][others][as_word(values[key])] = entry
    for key, found in lines.items():
        swept = [(name, points) for name, points in found.items() if len(points) > 1]
        for start in range(0, len(swept), LINES):
            yield _sweep(comparison, key, dict(swept[start : start + LINES]))


def _sweep(comparison: Comparison, key: str, lines: dict[str, dict[str, Entry]]) -> Figure:
    measure = comparison.measure
    chart = figure(comparison.full_title(f"{capitalised(measure.name)} by {key}"), 7.5, 3.6)
    axes = chart.add_subplot(xlabel=key, ylabel=f"{measure.name}, %")
    axes.axhline(comparison.frozen.score, label="frozen", **FROZEN_STYLE)
    named = sum(map(len, lines.values())) <= MOST_NAMED_POINTS
    for dashes, (name, points) in zip(DASHES, lines.items(), strict=False):
        scores = [entry.figure(measure.key) for entry in points.values()]
        # Each point is a method with a look of its own, so the line through them takes none.
        values = [score.value for score in scores]
        axes.plot(list(points), values, label=f"{name}, by {key}", color="0.5", linestyle=dashes)
        for (value, entry), score in zip(points.items(), scores, strict=True):
            label = entry.name if named else None
            axes.errorbar([value], [score.value], score.spread, label=label, **_point_style(entry))
    chart.legend(**LEGEND)
    return chart


def against_cost(comparison: Comparison) -> Figure:
    """Of one set-up, since a method looks the same in all of them."""
    measure = comparison.measure
    title = comparison.full_title(f"{capitalised(measure.accuracy)} against cost")
    chart = figure(title, 11, max(4.2, 0.25 * len(comparison.entries) + 1))
    axes = chart.add_subplot(
        xlabel="time against the frozen model's", ylabel=f"{measure.accuracy}, %"
    )
    for entry in comparison.entries:
        passes = f"{entry.mean('forward_passes'):.1f} + {entry.mean('backward_passes'):.1f}"
        label = f"{entry.name}: {entry.trained_values:,}; {passes}"
        axes.plot(entry.mean("time"), entry.accuracy(), label=label, **_point_style(entry))
    axes.set_xscale("log", base=2)  # CoTTA takes ten times as long as the others
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.1)
    axes.set_xlim(right=max(axes.get_xlim()[1], 2))  # a scale needs two ticks
    chart.legend(title="trained values; passes forward + backward", **LEGEND)
    return chart


def _style(entry: Entry) -> dict[str, Any]:
    return FROZEN_STYLE if entry.is_frozen else method_style(entry.place)


def _point_style(entry: Entry) -> dict[str, Any]:
    return _style(entry) | {"linestyle": "", "markersize": 10}


def _in_stream_order(run: Run) -> np.ndarray:
    left, parts = frame_errors(run), []
    for stage in run["stages"]:
        part, left[stage["name"]] = np.split(left[stage["name"]], [stage["frames"]])
        parts.append(part)
    return np.concatenate(parts)
