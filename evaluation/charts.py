"""The look of every figure. Lines differ in marker and dashes too, never in colour alone."""

import base64
from collections.abc import Sequence
from contextlib import AbstractContextManager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.path import Path

# The first six are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A1B9A",
    "#7A4A1E", "#8FB800", "#E6007E", "#1A237E", "#808080", "#A50F15", "#00C2B8",
    "#1B5E20", "#9C7BFF", "#FF8A70", "#857A00", "#2B3DFF", "#E040FB",
)  # fmt: skip
BOW_TIE = Path([(-1, -1), (1, 1), (1, -1), (-1, 1), (-1, -1)], closed=True)
HOURGLASS = Path([(-1, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)], closed=True)
# One more than the colours, so that a pair comes round again only after 420. A tuple is a star.
MARKERS: tuple[Any, ...] = (
    *"os^DvPX*<>pd", BOW_TIE, (4, 1, 0), "1", HOURGLASS, "+", "x", (6, 2, 0), "2", (7, 1, 0)
)  # fmt: skip
DASHES = ("-", "--", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)))
FROZEN_LINE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.6}
# No method is black, or a dot.
FROZEN_STYLE: dict[str, Any] = FROZEN_LINE | {"marker": ".", "markersize": 8}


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


def data_uri(chart: Figure) -> str:
    chart.savefig(svg := BytesIO(), format="svg", bbox_inches="tight")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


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


def method_style(place: int) -> dict[str, Any]:
    """Hollow, so that points which overlap can still be told apart."""
    return line_style(place) | {"markerfacecolor": "none", "markersize": 7, "markeredgewidth": 1.4}
