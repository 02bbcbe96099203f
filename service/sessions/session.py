"""A session is one stream in memory: its state, and what the server notes beside it."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from m2a.state.stream import State
from m2a.stats import Stats
from service.schemas import Moment

MOMENTS = 120
SECONDS_BETWEEN_MOMENTS = 1


@dataclass(eq=False)
class Session:
    name: str
    state: State
    stats: Stats
    exists: bool = False  # until then, the state is what the stream would start with

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    users: int = 0  # requests and tasks that hold this session or wait for its lock
    used_at: float = 0
    last_frame_at: float | None = None
    history: deque[Moment] = field(default_factory=lambda: deque(maxlen=MOMENTS))
    spare_learning: asyncio.Task[None] | None = None

    storing: asyncio.Lock = field(default_factory=asyncio.Lock)
    revision: int = 0  # the stored one that this state comes from
    stale: bool = True  # the store may hold a later revision
    provisional: bool = False  # begun without the store, and so never written to it
    unsaved: bool = False
    saved_at: float = 0

    def update(self, state: State, stats: Stats) -> None:
        self.state, self.stats = state, stats
        if stats.frozen_confidence is None:
            return
        if (
            len(self.history) > 1
            and self.history[-1].time - self.history[-2].time < SECONDS_BETWEEN_MOMENTS
        ):
            self.history.pop()
        self.history.append(
            Moment(
                time.time(),
                stats.adapted_confidence or 0,
                stats.frozen_confidence,
                stats.drift,
            )
        )

    def interrupt(self) -> None:
        """Drop a step that began from a state which is about to be replaced."""
        if self.spare_learning:
            self.spare_learning.cancel()
            self.spare_learning = None
