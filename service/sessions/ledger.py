"""A stream's counts that aren't in the store yet.

They are written after a save of the tracks that made them, never before. So a crash may lose some,
but no track that comes back from a save can count again.
"""

import secrets
from dataclasses import dataclass, field

from m2a.tracking.tally import Day, Tally, added

ENTRY_BYTES = 300


@dataclass
class Batch:
    days: dict[int, Day] = field(default_factory=dict)
    id: str = field(default_factory=lambda: secrets.token_hex(8))


@dataclass
class Ledger:
    latest: Tally = field(default_factory=Tally)
    closed: Batch = field(default_factory=Batch)  # it waits for a save of its tracks
    sent: Batch = field(default_factory=Batch)  # the store may have it, so it never grows

    def __bool__(self) -> bool:
        return bool(self.latest or self.closed.days or self.sent.days)

    @property
    def memory_bytes(self) -> int:
        days = (*self.closed.days.values(), *self.sent.days.values())
        entries = len(self.latest.crossings) + len(self.latest.watched) + len(days)
        return ENTRY_BYTES * entries + sum(day.rows.nbytes + day.watched.nbytes for day in days)

    def close(self) -> None:
        """At the moment whose state is to be saved."""
        self.closed.days, self.latest = added(self.closed.days, self.latest.by_day()), Tally()

    def next_batch(self) -> Batch | None:
        """Once that state is saved. The caller empties a batch that the store has taken."""
        if not self.sent.days:
            self.sent, self.closed = self.closed, Batch()
        return self.sent if self.sent.days else None

    def batches(self) -> list[Batch]:
        return [self.sent, self.closed, Batch(self.latest.by_day())]
