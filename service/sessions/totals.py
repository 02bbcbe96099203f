"""A stream's counts from the store and its ledger together: for any periods, and for today."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from datetime import tzinfo
from typing import NamedTuple

from m2a.results import Crossing
from m2a.tracking.periods import edges_of, midnight_before, time_zone
from m2a.tracking.table import Table
from m2a.tracking.tally import DAY, Day, Key
from service.errors import StoreError
from service.sessions.ledger import Batch
from service.sessions.persistence import Persistence
from service.sessions.session import Session
from service.storage.base import Item
from service.storage.counts import Counts


class Sum(NamedTuple):
    counts: Counter[Key]
    midnight: float
    of: object  # the ledger that it follows, or else when its stored stream last changed


class Today:
    """The store is read once a day for each stream, and new crossings are added as they come."""

    def __init__(self, in_memory: dict[str, Session], persistence: Persistence) -> None:
        self.in_memory, self.persistence = in_memory, persistence
        self._zone = time_zone(persistence.options.timezone)
        self._sums: dict[str, Sum] = {}
        self._reading = asyncio.Lock()

    async def of(self, changed: Mapping[str, float]) -> dict[str, Counter[Key]]:
        """By stream, as far as the store answers."""
        midnight, found = self._midnight(time.time()), {}
        async with self._reading:
            for name, at in changed.items():
                session, known = self.in_memory.get(name), self._sums.get(name)
                if known and known.midnight == midnight and _follows(known, session, at):
                    found[name] = known.counts
                elif not self.persistence.is_resting:
                    with suppress(StoreError):
                        found[name] = await self._read(name, session, at, midnight)
        return found

    def add(self, name: str, events: Iterable[Crossing]) -> None:
        if known := self._sums.get(name):
            today = (each for each in events if self._midnight(each.time) == known.midnight)
            known.counts.update((each.place, each.direction, each.label) for each in today)

    def forget(self, name: str) -> None:
        self._sums.pop(name, None)

    async def _read(
        self, name: str, session: Session | None, changed_at: float, midnight: float
    ) -> Counter[Key]:
        counts, call = self.persistence.counts, self.persistence.call_store
        async with session.saving.lock if session else nullcontext():
            unsaved = session.ledger.batches() if session else []
            self._sums[name] = found = Sum(Counter(), midnight, None)  # for what crosses meanwhile
            files = await call("list", counts.files, name)
            day = midnight, self._midnight(midnight + 1.5 * DAY), None, self._zone
            if table := await call("load", table_of, counts, files, unsaved, *day):
                found.counts.update({key: int(each.sum()) for key, each in table.counts.items()})
            self._sums[name] = found._replace(of=session.ledger if session else changed_at)
        return found.counts

    def _midnight(self, moment: float) -> float:
        return midnight_before(moment, self._zone).timestamp()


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
