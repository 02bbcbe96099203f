"""Areas of a picture. Points are [x, y], as shares of the upright frame from its top left."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from m2a.errors import SettingsError

Polygon = list[list[float]]

MOST_POLYGONS = 64
MOST_POINTS = 256
FORM = "polygons, each of three or more points [x, y] as shares of the frame from 0 to 1"
EXAMPLE = "such as [[[0, 0], [0.5, 0], [0, 0.5]]]"


def check_polygons(value: Any) -> list[Polygon]:
    if value is None:
        return []
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, list | tuple):
        raise SettingsError(f"ignore must be a list of {FORM}, {EXAMPLE}, not {value!r:.80}")
    if len(value) > MOST_POLYGONS:
        raise SettingsError(f"ignore takes at most {MOST_POLYGONS} polygons")
    return list(map(_checked, value))


def contains(polygon: Polygon, points: np.ndarray) -> np.ndarray:
    """For each of (points, 2), whether a ray to the right crosses an odd number of edges."""
    starts = np.array(polygon)
    (x0, y0), (x1, y1), (x, y) = starts.T, np.roll(starts, 1, 0).T, points.T[..., None]
    is_left = ((x1 - x0) * (y - y0) > (y1 - y0) * (x - x0)) == (y1 > y0)
    inside: np.ndarray = (((y0 > y) != (y1 > y)) & is_left).sum(1) % 2 == 1
    return inside


def _checked(given: Any) -> Polygon:
    if isinstance(given, Sequence) and len(given) > MOST_POINTS:
        raise SettingsError(f"a polygon of ignore takes at most {MOST_POINTS} points")
    try:
        points = np.array(given)
    except ValueError:  # rows of different lengths
        points = np.empty(0)
    if points.dtype.kind not in "iuf" or points.shape[1:] != (2,) or len(points) < 3:
        raise SettingsError(f"ignore must be a list of {FORM}, {EXAMPLE}; it holds {given!r:.80}")
    if not ((points >= 0) & (points <= 1)).all():
        advice = "; divide pixels by the frame's width and height" * bool((points > 1).any())
        raise SettingsError(f"ignore must be {FORM}, not {given!r:.80}{advice}")
    if np.linalg.matrix_rank(points.astype(float) - points[0]) < 2:
        raise SettingsError(f"ignore holds {given!r:.80}, whose points lie on one line")
    polygon: Polygon = points.astype(float).round(6).tolist()
    return polygon
