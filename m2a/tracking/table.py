"""Counts by period, as rows."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from io import StringIO
from typing import Any, NamedTuple

import numpy as np

from m2a.data.tables import no_formula
from m2a.errors import DataError
from m2a.tracking.periods import MOST_ROWS, TOO_MANY_ROWS
from m2a.tracking.tally import DAY, Day, Key


class Row(NamedTuple):
    start: Any
    watched_seconds: float
    place: str
    direction: str
    label: str | None  # None for a place that nothing has crossed
    count: int  # type: ignore[assignment]


class Table:
    def __init__(self, edges: np.ndarray) -> None:
        self.edges, self.watched = edges, np.zeros(len(edges) - 1)
        self.counts = defaultdict[Key, np.ndarray](lambda: np.zeros(len(edges) - 1, np.int32))

    def add(self, number: int, day: Day) -> None:
        edges = self.edges - number * DAY
        first = max(int(np.searchsorted(edges, 0, "right")) - 1, 0)
        edges = edges[first : np.searchsorted(edges, DAY) + 1]
        periods = slice(first, first + max(len(edges) - 1, 0))
        if len(day.watched):
            lengths = np.diff(day.watched, axis=1) * (0, 1)
            self.watched[periods] += np.diff(
                np.interp(edges, day.watched.ravel(), lengths.cumsum())
            )
        indices, seconds, counts = day.rows
        # A crossing is known by its second, so a period takes all of the one that it begins in.
        cells = np.floor(edges).clip(0, DAY) + DAY * np.arange(len(day.keys))[:, None]
        before = np.searchsorted(indices.astype(int) * DAY + seconds, cells.astype(int))
        sums = np.diff(np.append(0, counts.cumsum())[before])
        for index in np.flatnonzero(sums.any(1)):
            self.counts[day.keys[index]][periods] += sums[index]
        if len(self.counts) * len(self.watched) > 10 * MOST_ROWS:
            raise DataError(TOO_MANY_ROWS)

    def rows(self, places: Iterable[str], zone: tzinfo | None) -> list[Row]:
        """From the first period that was watched to the last. Without a zone, times are numbers.

        A count of 0 has its row, so `watched_seconds` tells an empty road from an outage.
        """
        labels: dict[str, set[Any]] = {place: set() for place in places}
        for place, _, label in sorted(self.counts):
            labels.setdefault(place, set()).add(label)
        keys: list[Any] = [
            (place, direction, label)
            for place, names in labels.items()
            for direction in ("in", "out")
            for label in sorted(names) or [None]
        ]
        used = np.flatnonzero(sum(self.counts.values(), self.watched))
        periods = slice(used[0], used[-1] + 1) if len(used) else slice(0)
        starts, watched = self.edges[periods].tolist(), self.watched[periods].round(1).tolist()
        if len(keys) * len(starts) > MOST_ROWS:
            raise DataError(TOO_MANY_ROWS)
        if zone:
            starts = [datetime.fromtimestamp(t, zone).isoformat(timespec="seconds") for t in starts]
        none = np.zeros(len(self.watched), int)
        columns = [self.counts.get(key, none)[periods].tolist() for key in keys]
        return [
            Row._make((start, seconds, *key, column[period]))
            for period, (start, seconds) in enumerate(zip(starts, watched, strict=True))
            for key, column in zip(keys, columns, strict=True)
        ]


def as_csv(header: Sequence[Any], rows: Iterable[Iterable[Any]]) -> str:
    """Without a byte order mark, Excel would misread any letter that isn't ASCII."""
    csv.writer(text := StringIO()).writerows(
        [no_formula(cell) if isinstance(cell, str) else cell for cell in row]
        for row in (header, *rows)
    )
    return "\ufeff" * (not text.getvalue().isascii()) + text.getvalue()
