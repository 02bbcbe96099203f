"""The events that wait for one destination."""

import threading
from collections import deque
from dataclasses import dataclass

LARGEST_BYTES = 16 << 20  # a segmenter's events hold its masks


@dataclass
class Event:
    id: str
    body: bytes
    tries: int = 0  # that have failed


class Outbox:
    """In order and bounded. The oldest event makes way, so the newest is never the one dropped."""

    def __init__(self, size: int) -> None:
        self.dropped = 0
        self._size, self._bytes = size, 0
        self._waiting: deque[Event] = deque()
        self._taken: Event | None = None
        self._changed = threading.Condition()

    def __len__(self) -> int:
        with self._changed:
            return len(self._waiting) + (self._taken is not None)

    def put(self, event: Event) -> None:
        with self._changed:
            self._waiting.append(event)
            self._bytes += len(event.body)
            self._trim(self._size)
            self._changed.notify()

    def take(self) -> Event | None:
        """The oldest event, which counts as waiting until `delivered` or `put_back`."""
        with self._changed:
            self._taken = self._pop() if self._waiting else None
            return self._taken

    def delivered(self) -> None:
        self._taken = None

    def put_back(self, *, only_if_newest: bool = False) -> None:
        with self._changed:
            event, self._taken = self._taken, None
            if event and only_if_newest and self._waiting:
                self.dropped += 1
            elif event:
                self._waiting.appendleft(event)
                self._bytes += len(event.body)
                self._trim(self._size)

    def keep_only(self, newest: int) -> None:
        with self._changed:
            self._trim(newest)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify()

    def wait(self, seconds: float) -> None:
        with self._changed:
            if not self._waiting:
                self._changed.wait(seconds)

    def _trim(self, size: int) -> None:
        while len(self._waiting) > (size if self._bytes <= LARGEST_BYTES else min(size, 1)):
            self._pop()
            self.dropped += 1

    def _pop(self) -> Event:
        event = self._waiting.popleft()
        self._bytes -= len(event.body)
        return event
