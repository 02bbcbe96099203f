"""Labelled frames, and the stages in which a stream meets them."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from evaluation.corruptions import CLEAN, corrupted_png
from evaluation.scoring.base import Scorer
from m2a.data.samples import Sample
from m2a.errors import DataError

T = TypeVar("T")


@dataclass(frozen=True)
class Frame:
    path: Path
    truth: Any  # as the model's scorer has it
    reader: Callable[[Path], bytes] = Path.read_bytes

    def read(self) -> bytes:
        """It's called when the frame's turn comes, so memory stays constant."""
        return self.reader(self.path)


@dataclass(frozen=True)
class Stage:
    """Frames under one condition. Stages of one name are scored together, as a domain."""

    name: str
    frames: Sequence[Frame]
    reset: bool = False  # before the first frame
    adapt: bool = True
    scored: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)  # changed before the first frame


def frames_of(samples: Sequence[Sample], scorer: Scorer) -> list[Frame]:
    paths = (sample.path for sample in existing(samples))
    return list(map(Frame, paths, scorer.truths(samples)))


def existing(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Fail before an hour of replay rather than after it."""
    if missing := [sample.path for sample in samples if not sample.path.is_file()]:
        raise DataError(f"{len(missing)} listed images don't exist, the first being {missing[0]}")
    return samples


def corrupted(frames: Sequence[Frame], corruption: str, severity: int, **how: Any) -> list[Frame]:
    reader = partial(corrupted_png, corruption=corruption, severity=severity, **how)
    return [frame if corruption == CLEAN else replace(frame, reader=reader) for frame in frames]


def shuffled(items: Sequence[T], seed: int = 0) -> list[T]:
    """By default alike in every run, so that all methods and seeds meet the same frames."""
    return random.Random(seed).sample(items, len(items))
