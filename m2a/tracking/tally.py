"""Crossings by the second, and the time that was watched, filed by day in UTC."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from m2a.results import Crossing

DAY = 86_400

Key = tuple[str, str, str]  # a place, a direction and a label
Span = tuple[float, float]  # from and to


@dataclass(frozen=True)
class Day:
    keys: list[Key]
    rows: np.ndarray  # (3, rows), in order: a key's index, a second of the day, and a count
    watched: np.ndarray  # (spans, 2) in seconds of the day, in order and apart

    @classmethod
    def of(cls, keys: list[Key], rows: np.ndarray, watched: np.ndarray) -> "Day":
        """From rows and spans in any order, which may repeat."""
        cells, places = np.unique(rows[0].astype(int) * DAY + rows[1], return_inverse=True)
        counts = np.bincount(places, rows[2], len(cells))
        return cls(keys, np.array([*np.divmod(cells, DAY), counts], np.int32), _union(watched))

    @property
    def first_second(self) -> float:
        return float(min(self.rows[1].min(initial=DAY), self.watched.min(initial=DAY)))

    def __add__(self, other: "Day") -> "Day":
        indices = {key: index for index, key in enumerate(dict.fromkeys(self.keys + other.keys))}
        theirs = np.array([indices[key] for key in other.keys], int)[other.rows[0]]
        rows = np.hstack([self.rows, [theirs, *other.rows[1:]]])
        return Day.of(list(indices), rows, np.vstack([self.watched, other.watched]))


@dataclass
class Tally:
    """It takes each frame's crossings at next to no cost."""

    crossings: Counter[tuple[Key, int]] = field(default_factory=Counter)  # by key and second
    watched: list[Span] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.crossings or self.watched)

    def add(self, events: Iterable[Crossing], watched: Iterable[Span]) -> None:
        self.crossings.update(((e.place, e.direction, e.label), int(e.time // 1)) for e in events)
        for start, end in watched:
            goes_on = self.watched and self.watched[-1][1] == start
            self.watched.append((self.watched.pop()[0] if goes_on else start, end))

    def by_day(self) -> dict[int, Day]:
        """Days are numbered from 1970."""
        keys, rows, spans = (
            defaultdict[int, dict[Key, int]](dict),
            defaultdict(list),
            defaultdict(list),
        )
        for (key, second), count in self.crossings.items():
            day, second = divmod(second, DAY)
            rows[day].append((keys[day].setdefault(key, len(keys[day])), second, count))
        for start, end in self.watched:
            for day in range(int(start // DAY), -int(-end // DAY)):
                spans[day].append((max(start - day * DAY, 0), min(end - day * DAY, DAY)))
        return {
            day: Day.of(
                list(keys[day]),
                np.array(rows[day], int).reshape(-1, 3).T,
                np.array(spans[day], float).reshape(-1, 2),
            )
            for day in {*rows, *spans}
        }


def added(days: Mapping[int, Day], more: Mapping[int, Day]) -> dict[int, Day]:
    return {**days, **{n: days[n] + day if n in days else day for n, day in more.items()}}


def _union(spans: np.ndarray) -> np.ndarray:
    starts, ends = np.sort(spans, 0).T
    gaps = starts[1:] > ends[:-1]
    is_any = [True] * min(len(spans), 1)
    return np.stack([starts[[*is_any, *gaps]], ends[[*gaps, *is_any]]], 1)
