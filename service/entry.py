"""One stream in memory: its state, and what the server notes beside it."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from m2a.figures import Figures
from m2a.state import State
from service.schemas import Moment

MOMENTS = 120
SECONDS_BETWEEN_MOMENTS = 1


@dataclass(eq=False)
class Entry:
    name: str
    state: State
    figures: Figures
    exists: bool = False  # until then, the state is what the stream would start with

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    users: int = 0  # requests and tasks that hold this entry or wait for its turn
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

    def show(self, state: State, figures: Figures) -> None:
        self.state, self.figures = state, figures
        if figures.frozen_confidence is None:
            return
        if (
            len(self.history) > 1
            and self.history[-1].time - self.history[-2].time < SECONDS_BETWEEN_MOMENTS
        ):
            self.history.pop()
        self.history.append(
            Moment(
                time.time(),
                figures.adapted_confidence or 0,
                figures.frozen_confidence,
                figures.drift,
            )
        )

    def interrupt(self) -> None:
        """Drop a step that began from a state which is about to be replaced."""
        if self.spare_learning:
            self.spare_learning.cancel()
            self.spare_learning = None
