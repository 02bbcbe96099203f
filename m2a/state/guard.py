"""What the guard remembers of one stream. Its size is fixed."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from m2a.stored import Record, Stored

VERDICTS = ("off", "healthy", "doubtful")
EVENT_KINDS = ("fell_back", "rolled_back", "resumed", "feedback")
KEPT_EVENTS = 8


@dataclass(frozen=True)
class Event:
    kind: str
    frame: int  # how many the stream had seen
    reason: str


@dataclass(frozen=True)
class Journal(Stored):
    """The guard's latest events, and how many there have been of each kind."""

    events: tuple[Event, ...] = ()
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(EVENT_KINDS, 0))

    def since(self, earlier: "Journal") -> list[Event]:
        return [event for event in self.events if event not in earlier.events]

    def state_dict(self) -> dict[str, Any]:
        return asdict(self)

    def load_state_dict(self, record: Record) -> Self:
        events = (
            Event(str(event["kind"])[:20], int(event["frame"]), str(event["reason"])[:500])
            for event in record.pop("events")[-KEPT_EVENTS:]
        )
        return type(self)(tuple(events), record.take("counts", self.counts))


@dataclass(frozen=True)
class Evidence(Stored):
    """Moving statistics of the frames that both models have seen. Tensors are by class."""

    adapted_shares: Tensor  # mean probabilities
    frozen_shares: Tensor
    frozen_votes: Tensor  # how often the frozen model answered the class
    frozen_confidence: Tensor  # summed over those answers
    disagreement: float = 0.0
    margin_lost: float = 0.0  # by the adapted model against the frozen one, summed over frames
    margin_won: float = 0.0

    @classmethod
    def empty(cls, classes: int) -> Self:
        return cls(*torch.zeros(4, classes))


@dataclass(frozen=True)
class Feedback(Stored):
    """Counts of the labelled frames that only one of the models got right."""

    adapted_only: int = 0
    frozen_only: int = 0
    until_frame: int = 0  # when they are too old to count
    overrules: bool = False


@dataclass(frozen=True)
class GuardState(Stored):
    evidence: Evidence
    doubtful: bool = False  # while it is, the frozen model answers
    trying_since: int = 0  # the frame of the last fall-back or rollback
    feedback: Feedback = Feedback()
    journal: Journal = field(default_factory=Journal)

    def with_event(self, kind: str, frame: int, reason: str, **changes: Any) -> Self:
        events = (*self.journal.events, Event(kind, frame, reason))[-KEPT_EVENTS:]
        counts = self.journal.counts | {kind: self.journal.counts[kind] + 1}
        return replace(self, journal=Journal(events, counts), **changes)
