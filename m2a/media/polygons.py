"""Areas and lines of a picture.

Points are [x, y], as shares of the upright frame from its top left.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from m2a.errors import SettingsError

Polygon = list[list[float]]  # a line has two points

MOST_POLYGONS = 64
MOST_POINTS = 256
LONGEST_NAME = 64
SHARES = "[x, y] as shares of the frame from 0 to 1"
FORMS = {
    "ignore": f"polygons, each of three or more points {SHARES}",
    "lines": f"lines by name, each of two points {SHARES}",
    "zones": f"polygons by name, each of three or more points {SHARES}",
}
EXAMPLES = {
    "ignore": "[[[0, 0], [0.5, 0], [0, 0.5]]]",
    "lines": '{"gate": [[0.5, 1], [0.5, 0]]}',
    "zones": '{"pen": [[0.1, 0.1], [0.9, 0.1], [0.5, 0.9]]}',
}


def check_polygons(value: Any) -> list[Polygon]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return [_checked("ignore", each) for each in _collection("ignore", value, list | tuple)]


def check_places(setting: str, value: Any) -> dict[str, Polygon]:
    """The setting is `lines` or `zones`."""
    for name in _collection(setting, value, Mapping):
        is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
        if not (is_text and 0 < len(name) <= LONGEST_NAME):
            raise SettingsError(
                f"a name in {setting} takes 1 to {LONGEST_NAME} printable characters, with no "
                f"space at either end, not {name!r:.80}"
            )
    return {name: _checked(setting, points) for name, points in (value or {}).items()}


def contains(polygon: Polygon, points: np.ndarray) -> np.ndarray:
    """For each of (points, 2), whether a ray to the right crosses an odd number of edges."""
    starts = np.array(polygon)
    (x0, y0), (x1, y1), (x, y) = starts.T, np.roll(starts, 1, 0).T, points.T[..., None]
    is_left = ((x1 - x0) * (y - y0) > (y1 - y0) * (x - x0)) == (y1 > y0)
    inside: np.ndarray = (((y0 > y) != (y1 > y)) & is_left).sum(1) % 2 == 1
    return inside


def _collection(setting: str, value: Any, kind: Any) -> Any:
    if value is not None and not isinstance(value, kind):
        raise SettingsError(f"{_wanted(setting)}, not {value!r:.80}")
    if len(value or ()) > MOST_POLYGONS:
        kinds = "lines" if setting == "lines" else "polygons"
        raise SettingsError(f"{setting} takes at most {MOST_POLYGONS} {kinds}")
    return value or ()


def _checked(setting: str, given: Any) -> Polygon:
    is_line = setting == "lines"
    if not is_line and isinstance(given, Sequence) and len(given) > MOST_POINTS:
        raise SettingsError(f"a polygon of {setting} takes at most {MOST_POINTS} points")
    try:
        points = np.array(given)
    except ValueError:  # rows of different lengths
        points = np.empty(0)
    are_points = points.dtype.kind in "iuf" and points.shape[1:] == (2,)
    if not are_points or not (len(points) == 2 if is_line else len(points) >= 3):
        raise SettingsError(f"{_wanted(setting)}; it holds {given!r:.80}")
    if not ((points >= 0) & (points <= 1)).all():
        advice = "; divide pixels by the frame's width and height" * bool((points > 1).any())
        raise SettingsError(f"{setting} must be {FORMS[setting]}, not {given!r:.80}{advice}")
    points = points.astype(float).round(6)
    if np.linalg.matrix_rank(points - points[0]) < (1 if is_line else 2):
        fault = "are the same" if is_line else "lie on one line"
        raise SettingsError(f"{setting} holds {given!r:.80}, whose points {fault}")
    polygon: Polygon = points.tolist()
    return polygon


def _wanted(setting: str) -> str:
    kind = "a list of " * (setting == "ignore")
    return f"{setting} must be {kind}{FORMS[setting]}, such as {EXAMPLES[setting]}"
