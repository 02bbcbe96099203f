"""How long a camera may go without a frame, judged from its own pace."""

from collections import deque
from dataclasses import dataclass, field

UNKNOWN_PACE_SECONDS = 900
NOT_EXPECTED = 1e10  # seconds of silence, for a camera that was taken away on purpose
MISSED_GAPS, GRACE_SECONDS = 3, 10
LEAST_GAPS, LEAST_SECONDS = 8, 4  # before its pace is known
WINDOW = 16  # gaps
HABIT_SECONDS = 3 * 3600  # two pauses within it are a habit, as of a camera that waits for motion


@dataclass(eq=False)
class Pace:
    allowed: float = UNKNOWN_PACE_SECONDS  # seconds of silence
    _last: float | None = None
    _gap: float = 0  # the usual one
    _gaps: int = 0
    _seconds: float = 0
    _pauses: deque[float] = field(default_factory=lambda: deque(maxlen=2))  # when they ended

    def note(self, now: float) -> None:
        """A request has come."""
        last, self._last = self._last, now
        if self.allowed >= NOT_EXPECTED:
            self.allowed = UNKNOWN_PACE_SECONDS
        if last is None:
            return
        gap = max(now - last, 0)
        if self._is_known and gap > self._by_pace:  # an outage isn't its pace
            self._pauses.append(now)
            gap = self._by_pace
        self._gaps, self._seconds = self._gaps + 1, self._seconds + gap
        self._gap += (gap - self._gap) / min(self._gaps, WINDOW)
        if not self._is_known:
            self.allowed = max(self.allowed, self._by_pace)
        elif len(self._pauses) == 2 and now - self._pauses[0] < HABIT_SECONDS:
            self.allowed = max(self._by_pace, UNKNOWN_PACE_SECONDS)
        else:
            self.allowed = self._by_pace

    @property
    def _is_known(self) -> bool:
        return self._gaps >= LEAST_GAPS and self._seconds >= LEAST_SECONDS

    @property
    def _by_pace(self) -> float:
        return MISSED_GAPS * self._gap + GRACE_SECONDS
