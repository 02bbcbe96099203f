"""Which box continues which track.

Overlap fails as a match when things move far between frames, or hide for a while. So a pair costs
its negative log-likelihood: in place, by a Kalman filter with constant velocity; in shape; and in
colour. Distances count in the thing's own size, and all else in seconds.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from m2a.tracking.tracks import Sightings, sizes_of

# Motion. Speeds are in sizes a second, and `pace` is the scene's mean square of them, by axis.
BOX_NOISE = np.array([0.04, 0.06])  # of a centre, in sizes
CUT_NOISE = 0.35  # of a change of width or height, since a partly hidden box moves its centre
LEAST_PACE = 0.25
TURNING, OWN_TURNING = 0.6, 0.015  # a second's variance of velocity, in the pace and its own speed
FIRST_SPREAD = 2.5  # a new track's variance of velocity, in the pace
COASTING_SECONDS = 1.75  # a hidden thing is expected to go on for about so long
DOUBT_SECONDS = 1.1  # the doubt of its place stops growing, or a car would match the next one

# Costs
TAILS, FIRST_TAILS = 10, 2  # Student's degrees of freedom; a new track's speed may be any
VAGUENESS = 0.65  # of the logarithm of the spread
SHAPE_NOISE = np.array([0.4, 0.22])  # in the logarithms of width and height
COLOUR, FAINTNESS, STALENESS, UNCONFIRMED, OTHER_CLASS = 23, 2, 0.25, 0.75, 2
NEW_TRACK = 12.5  # a pair that costs more is none
FEW_PAIRS, PAIRS_AT_ONCE = 100, 2048

SIDES_A_SECOND, COLOURS_A_SECOND = 5, 0.45  # how fast a track's follow its boxes'


@dataclass(frozen=True)
class Forecast:
    centres: np.ndarray
    spreads: np.ndarray  # (tracks, 3, 2), as a track's own

    @classmethod
    def of(cls, tracks: np.ndarray, time: float, pace: np.ndarray) -> Self:
        seconds, velocity = time - tracks["seen"][:, None], tracks["velocity"]
        turning = TURNING * (pace + LEAST_PACE) * sizes_of(tracks) ** 2 + OWN_TURNING * velocity**2
        place, both, speed = tracks["spread"].swapaxes(0, 1)
        doubted = seconds.clip(0, DOUBT_SECONDS)
        way = _coasted(doubted)
        spreads = [
            place + 2 * way * both + way**2 * (speed + turning * doubted / 3),
            both + way * (speed + turning * doubted / 2),
            speed + turning * abs(seconds),
        ]
        return cls(tracks["centre"] + velocity * _coasted(seconds), np.stack(spreads, 1))


def match(
    tracks: np.ndarray, forecast: Forecast, boxes: Sightings, missed_seconds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the tracks that go on, and of their boxes."""
    from scipy.optimize import linear_sum_assignment  # it is slow to import

    costs = np.full((len(tracks), len(boxes)), NEW_TRACK)
    near = np.nonzero(_may_pair(tracks, forecast, boxes))
    for first in range(0, len(near[0]), PAIRS_AT_ONCE):
        rows, columns = (each[first : first + PAIRS_AT_ONCE] for each in near)
        costs[rows, columns] = _costs(tracks, forecast, boxes, missed_seconds, rows, columns)
    rows, columns = linear_sum_assignment(np.fmin(costs, NEW_TRACK))
    paired = costs[rows, columns] < NEW_TRACK
    return rows[paired], columns[paired]


def _may_pair(tracks: np.ndarray, forecast: Forecast, boxes: Sightings) -> np.ndarray:
    """False where the place alone must cost too much, as it does for most pairs of a crowd."""
    if len(tracks) * len(boxes) <= FEW_PAIRS:
        return np.ones((len(tracks), len(boxes)), bool)
    sides, sizes, spreads = tracks["sides"], sizes_of(tracks), forecast.spreads[:, 0]
    extremes = np.stack([boxes.sides.min(0), boxes.sides.max(0)])[:, None]
    widest = spreads + _box_variances(sides, sizes, extremes).max(0)
    left = NEW_TRACK - _vagueness(spreads + _box_variances(sides, sizes, sides), sizes)
    tails = _tails(tracks)
    reach = tails * np.expm1(2 * left / (tails + 2))  # the inverse of `_student`
    across, down = (
        (boxes.centres[:, axis] - forecast.centres[:, axis, None]) ** 2 / widest[:, axis, None]
        for axis in (0, 1)
    )
    may: np.ndarray = across + down <= reach[:, None]
    return may


def _costs(
    tracks: np.ndarray,
    forecast: Forecast,
    boxes: Sightings,
    missed_seconds: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Of each row's track with that column's box. Only the vagueness may be under 0."""
    sides, sizes, seen_sides = tracks["sides"][rows], sizes_of(tracks)[rows], boxes.sides[columns]
    variances = forecast.spreads[rows, 0] + _box_variances(sides, sizes, seen_sides)
    distances = ((boxes.centres[columns] - forecast.centres[rows]) ** 2 / variances).sum(1)
    shapes = ((np.log(seen_sides / sides) / SHAPE_NOISE) ** 2).sum(1)
    votes = tracks["votes"]
    costs: np.ndarray = (
        _student(distances, _tails(tracks)[rows])
        + _vagueness(variances, sizes)
        + _student(shapes, TAILS)
        + COLOUR * (1 - np.einsum("pc,pc->p", tracks["colours"][rows], boxes.colours[columns]))
        - FAINTNESS * np.log(boxes.confidences[columns])
        + STALENESS * np.log1p(missed_seconds[rows] / 0.3)
        + UNCONFIRMED * ~tracks["is_confirmed"][rows]
        + OTHER_CLASS * (1 - votes[rows, boxes.classes[columns]] / votes.max(1)[rows])
    )
    return costs


def continued(
    tracks: np.ndarray, forecast: Forecast, boxes: Sightings, step_seconds: float, time: float
) -> np.ndarray:
    """Each track after its box, which is in the same row."""
    new, sure = tracks.copy(), boxes.confidences[:, None]
    place, both, _ = forecast.spreads.swapaxes(0, 1)
    variance = place + _box_variances(tracks["sides"], sizes_of(tracks), boxes.sides)
    surprise = (boxes.centres - forecast.centres) / variance
    new["centre"] = forecast.centres + place * surprise
    new["velocity"] += both * surprise
    learned = np.stack([place * place, place * both, both * both], 1) / variance[:, None]
    new["spread"] = forecast.spreads - learned

    new["boxes"] += 1
    as_mean, unseen = 1 / new["boxes"][:, None], time - tracks["seen"][:, None]
    weight = np.maximum(as_mean, -np.expm1(-SIDES_A_SECOND * unseen * sure))
    new["sides"] += weight * (boxes.sides - tracks["sides"])
    weight = np.maximum(as_mean, -np.expm1(-COLOURS_A_SECOND * step_seconds)) * sure
    mixed = tracks["colours"] + weight * (boxes.colours - tracks["colours"])
    new["colours"] = mixed / np.linalg.norm(mixed, axis=1, keepdims=True)
    return _seen(new, boxes, time)


def begun(like: np.ndarray, boxes: Sightings, pace: np.ndarray, time: float) -> np.ndarray:
    new = np.zeros(len(boxes), like.dtype)
    new["origin"] = new["centre"] = boxes.centres
    new["born"], new["boxes"] = time, 1
    new["sides"], new["colours"] = boxes.sides, boxes.colours
    new["spread"][:, 0] = (BOX_NOISE * sizes_of(new)) ** 2
    new["spread"][:, 2] = FIRST_SPREAD * (pace + LEAST_PACE) * sizes_of(new) ** 2
    return _seen(new, boxes, time)


def _seen(new: np.ndarray, boxes: Sightings, time: float) -> np.ndarray:
    new["seen"] = time
    new["sure_boxes"] += boxes.are_sure
    new["votes"][np.arange(len(new)), boxes.classes] += boxes.confidences
    new["has_moved"] |= (abs(new["centre"] - new["origin"]) > new["sides"] / 2).any(1)
    return new


def _coasted(seconds: np.ndarray) -> np.ndarray:
    coasted: np.ndarray = -COASTING_SECONDS * np.expm1(-seconds.clip(-2) / COASTING_SECONDS)
    return coasted


def _box_variances(sides: np.ndarray, sizes: np.ndarray, seen_sides: np.ndarray) -> np.ndarray:
    variances: np.ndarray = (BOX_NOISE * sizes) ** 2 + (CUT_NOISE * (seen_sides - sides)) ** 2
    return variances


def _tails(tracks: np.ndarray) -> np.ndarray:
    return np.where(tracks["boxes"] > 1, TAILS, FIRST_TAILS)


def _vagueness(variances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    costs: np.ndarray = VAGUENESS * np.log(variances / (0.1 * sizes) ** 2).sum(1) / 2
    return costs


def _student(squares: np.ndarray, tails: np.ndarray | float) -> np.ndarray:
    """The cost of a distance in two dimensions, which forgives a rare large one."""
    costs: np.ndarray = (tails + 2) / 2 * np.log1p(squares / tails)
    return costs
