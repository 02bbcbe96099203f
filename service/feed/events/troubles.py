"""Saying a lasting trouble once, and a recurring one seldom."""

import math
import threading
import time
from collections.abc import Callable

QUIET_SECONDS = 60


class Troubles:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell, self._lock = tell, threading.Lock()
        self._lasting: set[str] = set()
        self._said_at: dict[str, float] = {}

    def note(self, trouble: str) -> None:
        with self._lock:
            now = time.monotonic()
            recent = now - self._said_at.get(trouble, -math.inf) < QUIET_SECONDS
            if recent or trouble in self._lasting:
                return
            self._lasting.add(trouble)
            self._said_at[trouble] = now
        self._tell(trouble)

    def end(self, relief: str) -> None:
        with self._lock:
            lasting, self._lasting = self._lasting, set()
        if lasting:
            self._tell(relief)
