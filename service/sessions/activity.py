"""What a stream's camera has been doing, for the page and the metrics."""

import time
from collections import Counter, deque
from dataclasses import dataclass, field

from m2a.state.monitor import Monitor
from service.schemas import Moment

MOMENTS = 120
SECONDS_BETWEEN_MOMENTS = 1


@dataclass(eq=False)
class Activity:
    last_frame_at: float | None = None
    adapted: bool = False  # whether it has had frames to adapt to, even before a reset
    objects: dict[str, int] | None = None  # a detector's counts in the last frame
    answered: Counter[str] = field(default_factory=Counter)  # by class
    history: deque[Moment] = field(default_factory=lambda: deque(maxlen=MOMENTS))

    def is_from_camera(self, adapt: bool) -> bool:
        """A frame that is only predicted is a test photo, unless the stream has had no other."""
        return adapt or not self.adapted

    def note_moment(self, monitor: Monitor) -> None:
        if not monitor.compared:
            return
        history = self.history
        if len(history) > 1 and history[-1].time - history[-2].time < SECONDS_BETWEEN_MOMENTS:
            history.pop()
        confidences = monitor.adapted_confidence, monitor.frozen_confidence
        history.append(Moment(time.time(), *confidences, monitor.drift))

    def take_stored(self, history: tuple[Moment, ...], last_frame_at: float | None) -> None:
        self.history = deque(history, maxlen=MOMENTS)
        self.last_frame_at = max(self.last_frame_at or 0, last_frame_at or 0) or None
