"""How a stream in memory stands to its saves in the store."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Saving:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # around the stream's files
    writer: str = field(default_factory=lambda: secrets.token_hex(8))  # it signs this one's saves
    revision: int = 0  # the stored one that this state comes from
    stale: bool = True  # the store may hold a later revision
    provisional: bool = False  # begun without the store, and so never written to it
    unsaved: bool = False
    may_wait: bool = False  # for its next save, since only a label's feedback is unsaved
    is_refused: bool = False  # whether the store failed to take its last save
    saved_at: float = 0

    @property
    def at_risk(self) -> bool:
        """Whether this state exists nowhere else, and no other server has gone past it."""
        return self.unsaved and not self.stale

    @property
    def age(self) -> float:
        return time.time() - self.saved_at

    def note_change(self) -> None:
        self.unsaved, self.may_wait = True, False

    def is_due(self, seconds: float | None) -> bool:
        """Without a time between saves, any change is."""
        return self.unsaved and (seconds is None or (self.age >= seconds and not self.may_wait))
