"""The orders in which a stream meets a benchmark's domains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import attrgetter
from random import Random
from typing import Any

from evaluation.benchmarks import base
from evaluation.benchmarks.base import Domain, Frame
from m2a.errors import DataError

PASSES = 10
PIECES = 3


@dataclass(frozen=True)
class Stage:
    """Frames that are sent under one condition. Stages of one name are scored together."""

    name: str
    frames: Sequence[Frame]
    reset: bool = False  # before the first frame
    adapt: bool = True
    scored: bool = True
    settings: Mapping[str, Any] = field(default_factory=dict)  # changed before the first frame


Domains = Callable[..., list[Domain]]  # at a given severity, or else at the user's


def continual(domains: Domains, random: Random) -> list[Stage]:
    return [Stage(domain.name, domain.frames) for domain in domains()]


def separate(domains: Domains, random: Random) -> list[Stage]:
    return [Stage(domain.name, domain.frames, reset=True) for domain in domains()]


def lifelong(domains: Domains, random: Random) -> list[Stage]:
    once = domains()
    return [Stage(f"{d.name}, pass {n + 1}", d.frames) for n in range(PASSES) for d in once]


def generalisation(domains: Domains, random: Random) -> list[Stage]:
    """Adapt on the first two thirds, 10 of the 15, and score the rest without adapting."""
    once = domains()
    seen = len(once) * 2 // 3
    if not seen:
        raise DataError("the generalisation protocol needs at least two corruptions")
    return [Stage(d.name, d.frames, adapt=i < seen, scored=i >= seen) for i, d in enumerate(once)]


def dynamic(domains: Domains, random: Random) -> list[Stage]:
    rounds: list[list[Stage]] = [[] for _ in range(PIECES)]
    for domain in domains():
        # The gaps between uniform cuts are Dirichlet(1).
        cuts = sorted(random.randint(0, len(domain.frames)) for _ in range(PIECES - 1))
        for stages, (start, end) in zip(
            rounds, pairwise([0, *cuts, len(domain.frames)]), strict=True
        ):
            stages.append(Stage(domain.name, domain.frames[start:end]))
    return [stage for stages in rounds for stage in random.sample(stages, len(stages))]


def shuffled(domains: Domains, random: Random) -> list[Stage]:
    once = domains()
    passes = (random.sample(once, len(once)) for _ in range(PASSES))
    return [Stage(d.name, d.frames, reset=i == 0) for order in passes for i, d in enumerate(order)]


def severities(domains: Domains, random: Random) -> list[Stage]:
    return [
        Stage(f"{domain.name}, severity {severity}", domain.frames, reset=place == 0)
        for severity in (1, 3, 5)
        for place, domain in enumerate(domains(severity))
    ]


def by_class(frames: Sequence[Frame]) -> list[Frame]:
    if not all(isinstance(frame.truth, int) for frame in frames):
        raise DataError("frames with tags, masks or boxes have no class to be sorted by")
    return sorted(frames, key=attrgetter("truth"))


# Of the frames within each domain.
ORDERS: dict[str, Callable[[Sequence[Frame]], list[Frame]]] = {
    "given": list,
    "shuffled": base.shuffled,
    "sorted": by_class,
}
PROTOCOLS = {
    protocol.__name__: protocol
    for protocol in (continual, separate, lifelong, generalisation, dynamic, shuffled, severities)
}
