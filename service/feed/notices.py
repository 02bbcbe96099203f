"""Lines and notices from many threads, each of them whole."""

import math
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

QUIET_SECONDS = 60

_printing = threading.Lock()


def print_line(line: str) -> None:
    with _printing:
        print(line, flush=True)


def _print_notice(stream: str, message: str) -> None:
    with _printing, suppress(OSError):  # a log on a full disk mustn't stop the events
        print(f"{stream}: {message}", file=sys.stderr, flush=True)


_tell: Callable[[str, str], None] = _print_notice


def say(stream: str, message: str) -> None:
    _tell(stream, message)


def send_notices_to(tell: Callable[[str, str], None]) -> None:
    """A server has a log for them."""
    global _tell
    _tell = tell


class Troubles:
    """Says a lasting trouble once, and a recurring one seldom."""

    def __init__(self, stream: str) -> None:
        self._stream, self._lock = stream, threading.Lock()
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
        say(self._stream, trouble)

    def end(self, relief: str = "") -> None:
        with self._lock:
            lasting, self._lasting = self._lasting, set()
        if lasting and relief:
            say(self._stream, relief)
