"""Decoding on a thread of its own, a few frames ahead of whoever uses them."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")

FRAMES = 8


def ahead(frames: Generator[T, None, None]) -> Iterator[T]:
    """A failure is raised in its turn."""
    with closing(frames), ThreadPoolExecutor(1, "video") as thread:
        coming = deque(thread.submit(next, frames, None) for _ in range(FRAMES))
        try:
            while (frame := coming.popleft().result()) is not None:
                coming.append(thread.submit(next, frames, None))
                yield frame
        finally:
            thread.shutdown(cancel_futures=True)
