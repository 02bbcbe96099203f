"""A session is one stream in memory: its lock, its state, and what the server keeps beside it."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from m2a.state.stream import State
from m2a.watch.stats import Stats
from service.sessions.activity import Activity
from service.sessions.current import Current
from service.sessions.review import Review
from service.sessions.saving import Saving


@dataclass(eq=False)
class Session:
    name: str
    current: Current
    exists: bool = False  # until then, the state is what the stream would start with
    trains_whole_model: bool = False  # or has just been allowed to

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # first come, first served
    users: int = 0  # requests and tasks that hold this session or wait for its lock
    replacements: int = 0  # those of them that will reset, restore or delete it
    in_use: bool = False  # whether the lock's holder has brought it up to date
    used_at: float = 0
    returning: bool = False  # whether it has had more than one request
    learning: asyncio.Task[Any] | None = None
    spare_learning: asyncio.Task[None] | None = None

    saving: Saving = field(default_factory=Saving)
    review: Review = field(default_factory=Review)
    activity: Activity = field(default_factory=Activity)

    @property
    def state(self) -> State:
        return self.current.state

    @property
    def stats(self) -> Stats:
        return self.current.stats()

    @property
    def memory_bytes(self) -> int:
        return self.current.memory_bytes() + self.review.memory_bytes

    def update(self, current: Current) -> None:
        self.current, self.trains_whole_model = current, current.state.method.trains_whole_model
        self.activity.adapted |= current.state.answers.frames > 0

    def stop_learning(self) -> None:
        for step in filter(None, (self.learning, self.spare_learning)):
            step.cancel()
        self.spare_learning = None
