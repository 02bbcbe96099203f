"""How a stream is doing now, for dashboards. Its couriers read it when no event waits."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

NO_CROSSINGS = {"in": 0, "out": 0}


@dataclass(frozen=True)
class Summary:
    status: str
    trouble: bool
    headline: str
    sentence: str
    places: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # crossings, by direction
    is_today: bool = False  # or else they are counted from the feeder's start
    line: Mapping[str, Any] = field(default_factory=dict)  # the newest event


WORKING = Summary("working", False, "Working", "Its frames are answered.")
CONNECTING = Summary("connecting", False, "Connecting", "No frame has been answered yet.")
SILENT = Summary("silent", True, "No answers", "Check the camera, and the server that it feeds.")


class Latest:
    """A server notes each camera's summary. A feeder has only its replies to go by."""

    def __init__(self, offline_after: float, *, is_noted: bool) -> None:
        self.noted: Summary | None = None
        self.line: Mapping[str, Any] = {}
        self._offline_after, self._is_noted = offline_after, is_noted
        self._silent_at, self._is_answered = time.monotonic() + offline_after, False
        self._places: dict[str, dict[str, int]] = {}

    @property
    def is_online(self) -> bool:
        return self._is_answered and time.monotonic() < self._silent_at

    @property
    def summary(self) -> Summary | None:
        if self._is_noted:
            return self.noted and replace(self.noted, line=self.line)
        waiting = CONNECTING if time.monotonic() < self._silent_at else SILENT
        return replace(WORKING if self.is_online else waiting, places=self._places, line=self.line)

    def answered(self, line: Mapping[str, Any]) -> None:
        self._silent_at, self._is_answered = time.monotonic() + self._offline_after, True
        for crossing in () if self._is_noted else line.get("events", ()):
            place, direction = crossing["place"], crossing["direction"]
            counts = self._places.get(place, NO_CROSSINGS)
            # It is replaced whole, since another thread may be reading it.
            self._places = self._places | {place: counts | {direction: counts[direction] + 1}}
