"""The orders in which a stream meets a benchmark's domains."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter
from random import Random

from evaluation import footage
from evaluation.footage import Frame, Stage
from m2a.errors import DataError

PASSES = 10
PIECES = 3
Domains = Callable[..., list[Stage]]  # at a given severity, or else at the user's


def lifelong(domains: Domains, random: Random) -> list[Stage]:
    once = domains()
    return [Stage(f"{d.name}, pass {n + 1}", d.frames) for n in range(PASSES) for d in once]


def generalisation(domains: Domains, random: Random) -> list[Stage]:
    """Adapt on the first two thirds, 10 of the 15, and score the rest without adapting."""
    once = domains()
    seen = len(once) * 2 // 3
    if not seen:
        raise DataError("the generalisation protocol needs at least two corruptions")
    return [replace(d, adapt=i < seen, scored=i >= seen) for i, d in enumerate(once)]


def dynamic(domains: Domains, random: Random) -> list[Stage]:
    def pieces(domain: Stage) -> list[Stage]:
        # The gaps between uniform cuts are Dirichlet(1).
        cuts = sorted(random.randint(0, len(domain.frames)) for _ in range(PIECES - 1))
        spans = pairwise([0, *cuts, len(domain.frames)])
        return [Stage(domain.name, domain.frames[start:end]) for start, end in spans]

    rounds = zip(*map(pieces, domains()), strict=True)
    return [stage for stages in rounds for stage in random.sample(stages, len(stages))]


def shuffled(domains: Domains, random: Random) -> list[Stage]:
    once = domains()
    passes = (random.sample(once, len(once)) for _ in range(PASSES))
    return [replace(d, reset=i == 0) for order in passes for i, d in enumerate(order)]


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
    "shuffled": footage.shuffled,
    "sorted": by_class,
}
PROTOCOLS: dict[str, Callable[[Domains, Random], list[Stage]]] = {
    "continual": lambda domains, _: domains(),
    "separate": lambda domains, _: [replace(domain, reset=True) for domain in domains()],
    **{each.__name__: each for each in (lifelong, generalisation, dynamic, shuffled, severities)},
}
