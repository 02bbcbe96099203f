"""What a job costs at a usual size and at ten times that, without what it costs at any size."""

import gc
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

from evaluation.speed.subject import MB
from m2a.models.hardware import return_freed_memory

FACTOR, MOST_GROWTH = 10, 12
# Less counts as this much in a ratio. Python reuses about 2 MB of freed objects unseen.
LEAST_SECONDS, LEAST_MB = 0.001, 4
MOST_TRIES, TRYING_SECONDS = 15, 2.5
OWN_PROCESS = Path("/proc/self")

Job = Callable[[], object]


class Feature(NamedTuple):
    prepare: Callable[[Path, int], Job]  # in a folder, at a size; that isn't measured
    usual: int
    least: int = 1


class Cost(NamedTuple):
    seconds: float  # of the CPU, by all threads
    mb: float  # the peak of resident memory, above what it was before


def growth(feature: Feature, folder: Path, scale: float) -> dict[str, float]:
    """It takes the process's peak memory, so it needs a process of its own."""
    usual = max(round(feature.usual * scale), 2 * feature.least)
    feature.prepare(folder, feature.least)()  # for the imports and caches
    sizes, seconds = (usual, FACTOR * usual), TRYING_SECONDS * scale
    small, large = (_own_cost(feature, folder, size, seconds) for size in sizes)
    return {
        "size": usual,
        "ms": 1000 * small.seconds,
        "ms at 10×": 1000 * large.seconds,
        "× time": max(large.seconds, LEAST_SECONDS) / max(small.seconds, LEAST_SECONDS),
        "MB": small.mb,
        "MB at 10×": large.mb,
        "× memory": max(large.mb, LEAST_MB) / max(small.mb, LEAST_MB),
    }


def grows_too_fast(row: dict[str, float]) -> bool:
    return max(row["× time"], row["× memory"]) > MOST_GROWTH


def _own_cost(feature: Feature, folder: Path, size: int, seconds: float) -> Cost:
    """Less that of the least job, which takes turns with it, since a machine's pace drifts."""
    tries, deadline = list[list[float]](), time.monotonic() + seconds
    while not tries or (len(tries) < MOST_TRIES and time.monotonic() < deadline):
        least, whole = (_cost(feature.prepare(folder, each)) for each in (feature.least, size))
        tries.append([ours - fixed for ours, fixed in zip(whole, least, strict=True)])
    share = 1 - feature.least / size  # of the job, that is left in the difference
    return Cost(*(max(median(each), 0) / share for each in zip(*tries, strict=True)))


def _cost(job: Job) -> Cost:
    gc.collect()
    gc.freeze()  # or each full collection would walk all that was imported
    return_freed_memory()  # or the job would use it unseen
    (OWN_PROCESS / "clear_refs").write_text("5")  # the peak starts again
    before, started = _peak_mb(), time.process_time()
    job()
    cost = Cost(time.process_time() - started, _peak_mb() - before)
    gc.unfreeze()
    return cost


def _peak_mb() -> float:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", (OWN_PROCESS / "status").read_text())
    return int(kilobytes) * 1024 / MB
