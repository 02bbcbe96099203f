"""The report's figures."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from evaluation.charts import COLOURS, figure
from evaluation.count.counting import Counted

PERIODS = 1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 86_400
MOST_BARS = 48
MOST_PLACES, COLUMNS = 12, 3


def figures(counted: Counted) -> Iterator[Figure]:
    if counted.stream.counts:
        yield _over_time(counted)
    if counted.stays:
        yield _stays(counted)


def _over_time(counted: Counted) -> Figure:
    """`in` stands above the axis, and `out` hangs below it."""
    every = next((each for each in PERIODS if counted.last.time <= MOST_BARS * each), PERIODS[-1])
    table, start = counted.table(every), counted.recording.start
    unit, seconds = ("minutes", 60) if every >= 30 else ("seconds", 1)
    period = f"{every // 60} min" if every >= 60 else f"{every} s"
    chart, panels = _panels(f"Crossings in each {period}", counted.places, sharex=True, sharey=True)
    edges: Any = table.edges / seconds
    if start:
        edges = np.array([datetime.fromtimestamp(each, start.tzinfo) for each in table.edges])
    for place, axes in panels.items():
        for direction, sign, colour in (("in", 1, COLOURS[0]), ("out", -1, COLOURS[1])):
            own = (each for key, each in table.counts.items() if key[:2] == (place, direction))
            counts = sign * sum(own, 0 * table.watched)
            axes.bar(
                edges[:-1],
                counts,
                0.9 * np.diff(edges),
                align="edge",
                color=colour,
                label=direction,
            )
        axes.axhline(0, color="black", linewidth=0.6)
        axes.yaxis.set_major_formatter(lambda count, _: f"{abs(count):.0f}")
        if start:
            axes.xaxis.set_major_locator(ticks := AutoDateLocator(start.tzinfo, 3, 6))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks, start.tzinfo))
    chart.supxlabel("time" if start else f"{unit} into the recording", size=10)
    chart.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return chart


def _stays(counted: Counted) -> Figure:
    chart, panels = _panels("How long things stayed in each zone", list(counted.stays))
    for zone, axes in panels.items():
        stays = counted.stays[zone]
        axes.hist(list(stays), 24, (0, max(stays) or 1), weights=list(stays.values()), rwidth=0.9)
    chart.supxlabel("seconds", size=10)
    return chart


def _panels(title: str, places: list[str], **shared: bool) -> tuple[Figure, dict[str, Any]]:
    title += f", for the first {MOST_PLACES} places" * (len(places) > MOST_PLACES)
    places = places[:MOST_PLACES]
    columns = min(len(places), COLUMNS)
    rows = -(-len(places) // columns)
    chart = figure(title, 9, 0.9 + 1.9 * rows)
    cells = chart.subplots(rows, columns, squeeze=False, **shared).ravel()  # type: ignore[call-overload]
    for axes in cells[len(places) :]:
        axes.set_visible(False)
    for axes in cells[-2 * columns :]:
        axes.tick_params(labelbottom=True)
    for place, axes in zip(places, cells, strict=False):
        axes.set_title(place, size=10)
        axes.set_axisbelow(True)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return chart, dict(zip(places, cells, strict=False))
