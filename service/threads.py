"""Threads with a set share of the CPU."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

NICENESS = 10


def compute_on(cores: int) -> None:
    """Set this thread's count of cores. Threads that first use torch later take it too."""
    torch.get_num_threads()  # a thread's first call initialises its count, so make it now
    torch.set_num_threads(cores)


def computing_threads(count: int, cores_each: int, name: str) -> ThreadPoolExecutor:
    """They are all started now, so that the caller can then restore the count for later threads."""
    pool = ThreadPoolExecutor(count, name, compute_on, (cores_each,))
    all_started = threading.Barrier(count)
    list(pool.map(lambda _: all_started.wait(), range(count)))
    return pool


def background_threads(count: int, name: str) -> ThreadPoolExecutor:
    """For long jobs that nobody's answer should wait for.

    They take the CPU time that the others leave, and about a tenth when there is none.
    """
    return ThreadPoolExecutor(count, name, _yield_the_cpu)


def _yield_the_cpu() -> None:
    if sys.platform == "linux":  # elsewhere it would apply to the whole process
        os.nice(NICENESS)
