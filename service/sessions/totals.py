"""A stream's counts from the store and its ledger together: for any periods, and for today."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, tzinfo
from typing import NamedTuple

from m2a.results import Crossing
from m2a.tracking.periods import edges_of, midnight_before
from m2a.tracking.table import Table
from m2a.tracking.tally import DAY, Day, Key
from service.errors import StoreError
from service.sessions.ledger import Batch
from service.sessions.persistence import Persistence
from service.sessions.session import Session
from service.storage.base import Item
from service.storage.counts import Counts

Bounds = tuple[float, float]  # of a day in some time zone


class Sum(NamedTuple):
    counts: Counter[Key]
    of: object  # the ledger that it follows, or else when its stored stream last changed


class Today:
    """The store is read once a day for each stream, and new crossings are added as they come."""

    def __init__(self, in_memory: dict[str, Session], persistence: Persistence) -> None:
        self.in_memory, self.persistence = in_memory, persistence
        self._sums: dict[Bounds, dict[str, Sum]] = {}
        self._reading = asyncio.Lock()

    async def of(self, changed: Mapping[str, float], zone: tzinfo) -> dict[str, Counter[Key]]:
        """By stream, as far as the store answers."""
        now, found = time.time(), {}
        midnight = midnight_before(now, zone).timestamp()
        day = midnight, midnight_before(midnight + 1.5 * DAY, zone).timestamp()
        async with self._reading:
            self._sums = {day: {}} | {b: sums for b, sums in self._sums.items() if b[1] > now}
            for name, at in changed.items():
                session, known = self.in_memory.get(name), self._sums[day].get(name)
                if known and _follows(known, session, at):
                    found[name] = known.counts
                elif not self.persistence.is_resting:
                    with suppress(StoreError):
                        found[name] = await self._read(name, session, at, day)
        return found

    def add(self, name: str, events: Sequence[Crossing]) -> None:
        for (since, until), sums in self._sums.items():
            if known := sums.get(name):
                today = (each for each in events if since <= each.time < until)
                known.counts.update((each.place, each.direction, each.label) for each in today)

    def forget(self, name: str) -> None:
        for sums in self._sums.values():
            sums.pop(name, None)

    async def _read(
        self, name: str, session: Session | None, changed_at: float, day: Bounds
    ) -> Counter[Key]:
        counts, call, found = self.persistence.counts, self.persistence.call_store, Counter[Key]()
        async with session.saving.lock if session else nullcontext():
            unsaved = session.ledger.batches() if session else []
            self._sums[day][name] = Sum(found, None)  # for what crosses meanwhile
            files = await call("list", counts.files, name)
            if table := await call("load", table_of, counts, files, unsaved, *day, None, UTC):
                found.update({key: int(each.sum()) for key, each in table.counts.items()})
            self._sums[day][name] = Sum(found, session.ledger if session else changed_at)
        return found


def _follows(known: Sum, session: Session | None, changed_at: float) -> bool:
    return known.of is session.ledger if session else known.of == changed_at


def table_of(
    counts: Counts,
    files: dict[int, list[Item]],
    unsaved: list[Batch],
    since: float,
    until: float,
    every: int | None,
    zone: tzinfo,
) -> Table | None:
    known = {*files, *(number for batch in unsaved for number in batch.days)}
    numbers = sorted(n for n in known if max(since, n * DAY) < min(until, (n + 1) * DAY))
    table = None
    for number, day in _days(counts, files, unsaved, numbers):
        if not table:
            # Only periods longer than a day depend on a start before the first day with counts.
            if since == -math.inf or 0 < (every or 0) <= DAY:
                midnight = midnight_before(number * DAY + day.first_second, zone)
                since = max(since, midnight.timestamp())
            last = max(since, min(until, (numbers[-1] + 1) * DAY))
            table = Table(edges_of(since, last, every, zone))
        table.add(number, day)
    return table


def _days(
    counts: Counts, files: dict[int, list[Item]], unsaved: list[Batch], numbers: list[int]
) -> Iterator[tuple[int, Day]]:
    """Each as it is stored, with the batches that the store hasn't taken."""
    found = counts.read([files.get(number, []) for number in numbers])
    for number, stored in zip(numbers, found, strict=True):
        parts, taken = ([stored.day], stored.batches) if stored else ([], [])
        parts += [b.days[number] for b in unsaved if number in b.days and b.id not in taken]
        if parts:
            yield number, sum(parts[1:], parts[0])
