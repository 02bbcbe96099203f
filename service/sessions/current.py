"""A stream's state, with its statistics and its status."""

from m2a.models.model import Model
from m2a.state.stream import State
from m2a.watch.stats import Stats, state_bytes, stream_stats
from service.status import Summary, summarise


class Current:
    """A state, and what is derived from it once someone asks. Most are replaced before that."""

    def __init__(self, model: Model, state: State) -> None:
        self.model, self.state = model, state
        # Not `cached_property`s, since in Python 3.11 all instances would share their lock.
        self._stats: Stats | None = None
        self._summary: Summary | None = None
        self._bytes = 0

    def stats(self) -> Stats:
        self._stats = self._stats or stream_stats(self.model, self.state)
        return self._stats

    def summary(self) -> Summary:
        self._summary = self._summary or summarise(self.model, self.state, self.stats())
        return self._summary

    def memory_bytes(self) -> int:
        self._bytes = self._bytes or state_bytes(self.state)
        return self._bytes
