"""Which of a stream's answers are changes."""

from dataclasses import dataclass, field
from typing import Any

Answer = dict[str, Any]
STATE_FIELDS = ("counts", "shares", "tags", "label", "uncertain")
UNSETTLED_HOLDS = 3  # a state that has been gone for this many holds is replaced by any other


@dataclass
class Changes:
    """A new state counts once `hold` frames have shown it since the old one was last seen.

    They needn't be in a row, or flicker between two new states would leave the old one standing.
    """

    hold: int
    min_shift: float
    _state: Answer | None = None
    _since: list[Answer] = field(default_factory=list)

    def takes(self, answer: Answer) -> bool:
        answer = {key: answer[key] for key in STATE_FIELDS if key in answer}
        if self._state is not None:
            if self._same(answer, self._state):
                self._since = []
                return False
            self._since.append(answer)
            agreeing = sum(self._same(answer, earlier) for earlier in self._since)
            if agreeing < self.hold and len(self._since) < UNSETTLED_HOLDS * self.hold:
                return False
        self._state, self._since = answer, []
        return True

    def _same(self, one: Answer, other: Answer) -> bool:
        if "counts" in one or "counts" in other:
            return all(one.get(key) == other.get(key) for key in ("counts", "uncertain"))
        if "tags" in one and "tags" in other:
            return set(one["tags"]) == set(other["tags"])
        if bool(one.get("uncertain")) != bool(other.get("uncertain")):
            return False
        if "shares" in one and "shares" in other:  # its label is mostly the background's
            return _largest_shift(one["shares"], other["shares"]) < self.min_shift
        return bool(one.get("uncertain")) or one.get("label") == other.get("label")


def _largest_shift(one: dict[str, float], other: dict[str, float]) -> float:
    return max(abs(one.get(label, 0) - other.get(label, 0)) for label in one | other)
