"""Lines and zones, and when a track has crossed one.

A track has crossed once its centre is a margin beyond the boundary. But if its box hasn't been
clear of the boundary since it began or last crossed, all of the box must get beyond. So a thing
that stands or sways on a line counts once at most.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from m2a.media.polygons import Polygon, contains

MARGIN = 0.0225  # of the frame: 2 %, and a little for the boxes' noise
IN, OUT = 1, -1


class Crossed(NamedTuple):
    row: int  # the track's
    place: str
    direction: str
    stayed_seconds: float | None  # in a zone that it has left


@dataclass(frozen=True)
class Places:
    """Their order is that of a track's columns. Points here are shares of the frame."""

    lines: Mapping[str, Polygon]
    zones: Mapping[str, Polygon]
    margin: float = MARGIN

    @property
    def all(self) -> list[tuple[str, Polygon]]:
        return [*self.lines.items(), *self.zones.items()]

    @property
    def zone_columns(self) -> list[tuple[int, str]]:
        return list(enumerate(self.zones, len(self.lines)))

    def columns_in(self, earlier: Self) -> dict[int, int]:
        """Where each column was, unless its place is new or has been moved."""
        known = earlier.all
        return {n: known.index(each) for n, each in enumerate(self.all) if each in known}

    def cross(
        self, tracks: np.ndarray, before: np.ndarray, extent: np.ndarray, time: float
    ) -> list[Crossed]:
        """Bring the tracks' sides up to date, in place. `before` has their last centres."""
        if not (len(tracks) and (self.lines or self.zones)):
            return []
        centres, halves = tracks["centre"] / extent, tracks["sides"] / extent / 2
        parts = [_at_zone(zone, centres) for zone in self.zones.values()]
        if self.lines:
            ends = np.array(list(self.lines.values()))
            parts.insert(0, _at_lines(ends, centres))
            _note_detours(ends, before / extent, centres, tracks["went_round"][:, : len(ends)])
        depths, normals, margins = (np.concatenate(each, 1) for each in zip(*parts, strict=True))

        margins = np.minimum(margins, self.margin)
        is_clear = abs(depths) > np.maximum((abs(normals) * halves[:, None]).sum(2), margins)
        is_beyond, now, sides = abs(depths) > margins, np.sign(depths), tracks["side"]
        np.copyto(sides, now, "unsafe", is_beyond & (sides == 0))
        crosses = is_beyond & (now != sides) & (tracks["was_clear"] | is_clear)
        crosses &= (tracks["is_confirmed"] & tracks["has_moved"])[:, None]
        crossed = list(
            self._told(tracks, crosses & ~tracks["went_round"], np.full(len(tracks), time))
        )
        tracks["was_clear"] = is_clear | (tracks["was_clear"] & ~crosses)
        tracks["entered"][crosses | (sides != IN)] = time
        sides[crosses] *= -1
        return crossed

    def enter(self, tracks: np.ndarray, rows: np.ndarray) -> list[Crossed]:
        """For the rows that have come into the picture, and so were in no zone before."""
        sides, zones = tracks["side"][:, len(self.lines) :], list(self.zones)
        inside = np.argwhere(sides[rows] == IN).tolist()
        sides[rows] = np.where(sides[rows] == IN, IN, OUT)
        return [Crossed(int(rows[row]), zones[column], "in", None) for row, column in inside]

    def leave(self, tracks: np.ndarray, times: np.ndarray) -> list[Crossed]:
        """For tracks that have gone out of the picture, and so out of any zone at its edge."""
        inside = (tracks["side"] == IN) & (tracks["is_confirmed"] & tracks["has_moved"])[:, None]
        inside[:, : len(self.lines)] = False
        return list(self._told(tracks, inside, times))

    def _told(
        self, tracks: np.ndarray, crosses: np.ndarray, times: np.ndarray
    ) -> Iterator[Crossed]:
        names = [*self.lines, *self.zones]
        for row, column in np.argwhere(crosses).tolist():
            name, leaves = names[column], tracks["side"][row, column] == IN
            stayed = round(max(float(times[row] - tracks["entered"][row, column]), 0), 3)
            direction = "out" if leaves else "in"
            yield Crossed(row, name, direction, stayed if leaves and name in self.zones else None)


# For each centre and place: how far it is inside, the boundary's normal, and its widest margin.
Bearings = tuple[np.ndarray, np.ndarray, np.ndarray]


def _at_lines(ends: np.ndarray, centres: np.ndarray) -> Bearings:
    normals = _normals(ends[:, 1] - ends[:, 0])
    depths = ((centres[:, None] - ends[:, 0]) * normals).sum(2)
    return depths, np.broadcast_to(normals, (*depths.shape, 2)), np.full_like(depths, np.inf)


def _note_detours(ends: np.ndarray, before: np.ndarray, now: np.ndarray, notes: np.ndarray) -> None:
    """Whether each step to a line's other side passed beyond one of its ends."""
    first, last = _at_lines(ends, before)[0], _at_lines(ends, now)[0]
    rows, lines = np.nonzero((first > 0) != (last > 0))
    share = (first[rows, lines] / (first - last)[rows, lines])[:, None]
    met = (before[rows] + share * (now - before)[rows]).clip(0, 1) - ends[lines, 0]
    way = ends[lines, 1] - ends[lines, 0]
    notes[rows, lines] = abs((met * way).sum(1) / (way * way).sum(1) - 0.5) > 0.5 + 1e-9


def _at_zone(zone: Polygon, centres: np.ndarray) -> Bearings:
    starts = np.array(zone)
    ways = np.roll(starts, -1, 0) - starts
    gaps, lengths = centres[:, None] - starts, np.hypot(*ways.T)
    gaps = gaps - ((gaps * ways).sum(2) / (lengths**2 + 1e-18)).clip(0, 1)[..., None] * ways
    nearest = gaps[np.arange(len(gaps)), (gaps**2).sum(2).argmin(1)]
    distances = np.hypot(*nearest.T)[:, None] + 1e-12
    depths = np.where(contains(zone, centres)[:, None], distances, -distances)
    area = abs((starts[:, 0] * ways[:, 1] - starts[:, 1] * ways[:, 0]).sum()) / 2
    margin = area / lengths.sum() / 2  # or nothing could enter a narrow zone
    return depths, (nearest / distances)[:, None], np.full_like(depths, margin)


def _normals(ways: np.ndarray) -> np.ndarray:
    """To the right of someone who walks that way. The picture's y points down."""
    normals: np.ndarray = ways[:, ::-1] * (-1, 1) / np.hypot(*ways.T)[:, None]
    return normals
