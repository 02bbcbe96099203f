"""What the guard remembers of one stream. Its size is fixed."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from m2a.stored import Record, Stored, validate

VERDICTS = ("off", "healthy", "doubtful")
EVENT_KINDS = ("fell_back", "rolled_back", "resumed", "feedback")
KEPT_EVENTS = 8
KEPT_LABELS = 1024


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
        stored = (
            validate((event["kind"], event["frame"], event["reason"]), ("", 0, ""), "journal")
            for event in record.pop("events")[-KEPT_EVENTS:]
        )
        events = (Event(kind[:20], frame, reason[:500]) for kind, frame, reason in stored)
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
    adapted_count: float = 0.0  # of a detector's boxes in a frame
    frozen_count: float = 0.0
    likeliest_shares: Tensor = torch.empty(0)  # the true ones, by the frozen model's answers
    at_stake: float = 1.0  # of a takeover

    @classmethod
    def empty(cls, classes: int) -> Self:
        even = torch.full((classes,), 1 / classes)
        return replace(cls(*torch.zeros(4, classes)), likeliest_shares=even)


@dataclass(frozen=True)
class Feedback(Stored):
    """Counts of the labelled frames that only one of the models got right."""

    adapted_only: int = 0
    frozen_only: int = 0
    until_frame: int = 0  # when they are too old to count
    overrules: bool = False
    # A row for each of the latest: the frame's hash, its label, and 1 or -1 for who was right.
    counted: Tensor = torch.empty(0, 3, dtype=torch.int64)

    def load_state_dict(self, record: Record) -> Self:
        rows = min(len(record.values.get(f"{record.prefix}counted", ())), KEPT_LABELS)
        return Stored.load_state_dict(
            replace(self, counted=self.counted.new_empty(rows, 3)), record
        )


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
