"""Threads for long jobs that nobody's answer should wait for."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

NICENESS = 10


def background_threads(count: int, name: str) -> ThreadPoolExecutor:
    """They take the CPU time that the others leave, and about a tenth when there is none."""
    return ThreadPoolExecutor(count, name, _yield_the_cpu)


def _yield_the_cpu() -> None:
    if sys.platform == "linux":  # elsewhere it would apply to the whole process
        os.nice(NICENESS)
