"""Each feature at a usual size and at ten times that, to find what grows faster than its job."""

import ctypes
import os
import platform
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from evaluation.speed.features.costs import MOST_GROWTH, grows_too_fast, growth
from evaluation.speed.features.jobs import FEATURES
from evaluation.speed.subject import Figures
from m2a.errors import DataError

__all__ = ["FEATURES", "TOO_FAST", "measure"]

TOO_FAST = f"features that grow over {MOST_GROWTH} times"
M_ARENA_MAX = -8


def measure(names: Iterable[str] = FEATURES, scale: float = 1) -> Figures:
    """A row for each, and then how many are `TOO_FAST`. A `scale` under 1 shrinks every size."""
    if platform.libc_ver()[0] != "glibc":
        raise DataError("the features' peak memory can be measured only on Linux with glibc")
    processes, too_fast = get_context("forkserver"), 0
    processes.set_forkserver_preload([__name__, "uvicorn", "service.app"])
    for name in names:
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, processes) as pool:
            row = pool.submit(_row, name, Path(folder), scale).result()
        too_fast += grows_too_fast(row)
        yield name, row
    yield TOO_FAST, too_fast


def _row(name: str, folder: Path, scale: float) -> dict[str, float]:
    for variable in [each for each in os.environ if each.startswith("M2A_")]:
        del os.environ[variable]
    os.environ["M2A_CACHE"] = str(folder / "cache")
    ctypes.CDLL(None).mallopt(M_ARENA_MAX, 1)  # threads' own heaps can't all be given back
    torch.set_num_threads(1)  # waiting threads spin, which would count as work
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        return growth(FEATURES[name], folder, scale)
