"""A stream's state, with its statistics and its status."""

from functools import cache

from m2a.models.model import Model
from m2a.state.stream import State
from m2a.watch.stats import state_bytes, stream_stats
from service.status import summarise


class Current:
    """A state, and what is derived from it once someone asks. Most are replaced before that."""

    def __init__(self, model: Model, state: State) -> None:
        self.state = state
        # Not `cached_property`s, since in Python 3.11 all instances would share their lock.
        self.stats = stats = cache(lambda: stream_stats(model, state))
        self.summary = cache(lambda: summarise(model, state, stats()))
        self.memory_bytes = cache(lambda: state_bytes(state))
