"""What a benchmark is: a way to read its domains, and the paper's settings for it."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from evaluation.corruptions import CORRUPTIONS
from evaluation.download import Archive
from evaluation.scoring.base import Scorer

T = TypeVar("T")
SAMPLE_SEED = 0  # every method and seed is scored on the same frames


@dataclass(frozen=True)
class Frame:
    read: Callable[[], bytes]  # called when its turn comes, so memory stays constant
    truth: Any  # as the model's scorer has it


@dataclass(frozen=True)
class Domain:
    name: str
    frames: Sequence[Frame]


@dataclass(frozen=True)
class Selection:
    """What the user asked to replay, and the scorer of the model that will answer."""

    data: Path
    corruptions: Sequence[str]
    severity: int
    scorer: Scorer
    samples: int | None = None
    ids: Path | None = None


@dataclass(frozen=True)
class Reading:
    domains: list[Domain]
    origin: str  # for the output: published files, or generated ones
    published: bool = False


@dataclass(frozen=True)
class Benchmark:
    read: Callable[[Selection], Reading]
    batch_size: int
    domains: Sequence[str] = CORRUPTIONS  # replayed by default
    choices: Sequence[str] = ("none", *CORRUPTIONS)
    protocol: str = "continual"
    settings: Mapping[str, Any] = field(default_factory=dict)
    archives: Sequence[Archive] = ()
    crop: bool = False  # whether the server may centre-crop, as it does for a camera


def shuffled(items: Sequence[T], seed: int = SAMPLE_SEED) -> list[T]:
    return random.Random(seed).sample(items, len(items))
