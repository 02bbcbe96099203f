"""What the guard remembers of one stream. Its size is fixed."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

VERDICTS = ("off", "healthy", "doubtful")
EVENT_KINDS = ("fell_back", "rolled_back", "resumed", "feedback")
KEPT_EVENTS = 8
THUMBNAIL = 16


@dataclass(frozen=True)
class Event:
    kind: str
    frame: int  # how many the stream had seen
    reason: str


@dataclass(frozen=True)
class Journal:
    events: tuple[Event, ...] = ()
    counts: dict[str, int] = field(default_factory=lambda: dict.fromkeys(EVENT_KINDS, 0))

    def adding(self, event: Event) -> "Journal":
        counts = self.counts | {event.kind: self.counts[event.kind] + 1}
        return Journal((*self.events, event)[-KEPT_EVENTS:], counts)

    def since(self, earlier: "Journal") -> list[Event]:
        return [event for event in self.events if event not in earlier.events]

    @classmethod
    def from_stored(cls, stored: Any) -> "Journal":
        events = (
            Event(str(e["kind"])[:20], int(e["frame"]), str(e["reason"])[:500])
            for e in stored["events"][-KEPT_EVENTS:]
        )
        return cls(
            tuple(events), {kind: int(stored["counts"][kind]) % 2**53 for kind in EVENT_KINDS}
        )


@dataclass(frozen=True)
class Evidence:
    """Moving figures from frames that both models have seen."""

    adapted_shares: Tensor  # these four by class
    frozen_shares: Tensor
    frozen_votes: Tensor
    frozen_confidence: Tensor  # summed over those votes
    disagreement: float = 0.0
    margin_lost: float = 0.0
    margin_won: float = 0.0

    @classmethod
    def none(cls, classes: int) -> "Evidence":
        return cls(*torch.zeros(4, classes))


@dataclass(frozen=True)
class Labelled:
    """Labelled frames that only one of the models got right."""

    adapted_only: int = 0
    frozen_only: int = 0
    until_frame: int = 0  # when they are too old to count
    overrules: bool = False


@dataclass(frozen=True)
class Guard:
    evidence: Evidence
    last_thumbnail: Tensor = field(default_factory=lambda: torch.zeros(THUMBNAIL, THUMBNAIL))
    blank_in_a_row: int = 0  # or repeated
    murky: bool = False  # most of the last batch was
    doubtful: bool = False
    trying_since: int = 0  # the frame of the last fall-back or rollback
    labelled: Labelled = Labelled()
    journal: Journal = field(default_factory=Journal)

    def noting(self, kind: str, frame: int, reason: str, **changes: Any) -> "Guard":
        return replace(self, journal=self.journal.adding(Event(kind, frame, reason)), **changes)
