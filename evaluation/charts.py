"""The look of every figure. Lines differ in marker and dashes too, never in colour alone."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^DvPX*<>pd1+x_|"
DASHES = ("-", "--", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
FROZEN_LINE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.6}


def chart_style() -> AbstractContextManager[None]:
    """Figures are made and saved inside this block."""
    return matplotlib.rc_context(
        {
            "text.parse_math": False,  # a label may hold dollar signs
            "font.size": 9.5,
            "axes.grid": True,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "grid.color": "0.9",
            "lines.markersize": 5,
            "legend.handlelength": 3,
            "savefig.dpi": 110,
        }
    )


def figure(title: str, width: float, height: float) -> Figure:
    chart = Figure((width, height), layout="constrained")
    chart.suptitle(title, weight="bold")
    return chart


def gallery(title: str, rows: Sequence[str], columns: Sequence[str]) -> tuple[Figure, Any]:
    """A figure with a grid of axes for pictures, and that grid."""
    chart = figure(title, max(1.6 * len(columns) + 0.4, 7), 1.75 * len(rows) + 0.7)
    bare = {"xticks": [], "yticks": [], "frame_on": False}
    cells = chart.subplots(len(rows), len(columns), squeeze=False, subplot_kw=bare)
    for axes, name in zip(cells[0], columns, strict=True):
        axes.set_title(name, size=10)
    for axes, name in zip(cells[:, 0], rows, strict=True):
        axes.set_ylabel(name, size=10)
    return chart, cells


def line_style(place: int) -> dict[str, Any]:
    return {
        "color": COLOURS[place % len(COLOURS)],
        "marker": MARKERS[place % len(MARKERS)],
        "linestyle": DASHES[place % len(DASHES)],
    }


def point_style(place: int) -> dict[str, Any]:
    """Hollow, so that points which overlap can still be told apart."""
    hollow = {"linestyle": "", "fillstyle": "none", "markersize": 9, "markeredgewidth": 1.5}
    return line_style(place) | hollow
