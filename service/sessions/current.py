"""A stream's state with what is derived from it, which is worked out when someone asks."""

from dataclasses import dataclass

from m2a.models.model import Model
from m2a.state.stream import State
from m2a.watch.stats import Stats, state_bytes, stream_stats
from service.status import Summary, summarise


@dataclass(eq=False)
class Current:
    """Most states are replaced by the next frame before anyone looks.

    These aren't `cached_property`s, since in Python 3.11 all instances would share their lock.
    """

    model: Model
    state: State
    _stats: Stats | None = None
    _summary: Summary | None = None
    _bytes: int = 0

    def stats(self) -> Stats:
        self._stats = self._stats or stream_stats(self.model, self.state)
        return self._stats

    def summary(self) -> Summary:
        self._summary = self._summary or summarise(self.model, self.state, self.stats())
        return self._summary

    def memory_bytes(self) -> int:
        self._bytes = self._bytes or state_bytes(self.state)
        return self._bytes
