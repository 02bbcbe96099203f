"""Sharing out `--review-mb` among all streams in the store."""

import time
from collections.abc import Container, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Need:
    held: int  # bytes of a stream's frames, saved or not
    wanted: int  # and of those that it would have with room enough


class ReviewSpace:
    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.is_measured = False
        self.needs: dict[str, Need] = {}  # of the streams that this server samples
        self._stored: dict[str, int] = {}
        self._saved_at: dict[str, float] = {}

    @property
    def used(self) -> dict[str, int]:
        held = {name: max(n.held, self._stored.get(name, 0)) for name, n in self.needs.items()}
        return self._stored | held

    def rooms(self, asking: Mapping[str, Need]) -> dict[str, float]:
        """A stream takes what is free, but leaves the others what they want of an equal share."""
        used, needs = self.used, self.needs | dict(asking)
        share = self.limit / max(len(needs), 1)
        claimed = dict[str, float](used)
        for name, need in needs.items():
            claimed[name] = max(used.get(name, 0), min(need.wanted, share))
        free, unclaimed = self.limit - sum(used.values()), self.limit - sum(claimed.values())
        return {n: min(free + used.get(n, 0), max(share, unclaimed + claimed[n])) for n in asking}

    def note_saved(self, name: str, size: int) -> None:
        self._stored[name], self._saved_at[name] = size, time.time()

    def note_listed(self, sizes: dict[str, int], started: float, in_memory: Container[str]) -> None:
        """A save since the listing started knows better."""
        self._saved_at = {name: at for name, at in self._saved_at.items() if at > started}
        self._stored = sizes | {name: self._stored[name] for name in self._saved_at}
        self.needs = {name: need for name, need in self.needs.items() if name in in_memory}
        self.is_measured = True
