"""From the command line to the runs that it asks for."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import Any

from rich.console import Console

from evaluation.benchmarks import BENCHMARKS
from evaluation.benchmarks.base import Domain, Reading, Selection
from evaluation.client import Client
from evaluation.corruptions import cache_folder
from evaluation.download import offer
from evaluation.play import AS_PUBLISHED
from evaluation.protocols import ORDERS, PROTOCOLS, Stage
from evaluation.scoring import scorer_for
from evaluation.variants import FROZEN, Variant, variants
from m2a.errors import DataError

REPORTING = ("threshold", "classes", "class_thresholds", "ignore")


@dataclass(frozen=True)
class Planned:
    variant: Variant
    order: str
    batch_size: int
    settings: dict[str, Any]  # all of them, as the server has them
    cost: float  # of a frame, in passes
    stages: list[Stage]

    @property
    def frames(self) -> int:
        return sum(len(stage.frames) for stage in self.stages)


def plan(
    options: argparse.Namespace, client: Client, console: Console
) -> tuple[list[Planned], Reading]:
    """In each order, the frozen model and then every variant with every seed."""
    sweeps = dict(options.set) | ({"family": options.family} if options.family else {})
    sizes = sweeps.setdefault("batch_size", options.batch_size)
    if len(sizes) == 1:
        del sweeps["batch_size"]
    wanted = [(_frozen(sweeps), options.seeds[0])]
    wanted += [
        (v, seed) for v in variants(options.method, sweeps, client.model) for seed in options.seeds
    ]
    own_sizes = (variant.changes.get("batch_size", 1) for variant, _ in wanted)
    if not all(type(size) is int and size > 0 for size in (*sizes, *own_sizes)):
        raise DataError("batch_size must be a whole number, 1 or more")
    if "all" in map(str.lower, map(str, sweeps.get("method", options.method))):
        for reason in client.model.get("refused_methods", {}).values():
            console.print(f"Left out: {reason}")
    usual = AS_PUBLISHED | dict(BENCHMARKS[options.benchmark].settings)
    tried = [client.try_out(usual | {"seed": seed} | each.settings) for each, seed in wanted]
    read = _reader(options, client.model, console)

    @cache
    def stages(order: str, seed: int) -> list[Stage]:
        def domains(*severity: int) -> list[Domain]:
            return [replace(d, frames=ORDERS[order](d.frames)) for d in read(*severity).domains]

        return PROTOCOLS[options.protocol](domains, Random(seed))

    return [
        Planned(
            variant,
            order,
            variant.changes.get("batch_size", max(sizes)),
            state["settings"],
            1 + state["step_cost"],
            stages(order, seed),
        )
        for order in dict.fromkeys(options.order)
        for (variant, seed), state in zip(wanted, tried, strict=True)
    ], read()


def _frozen(sweeps: dict[str, list[Any]]) -> Variant:
    """If all the others report by one rule, it is only fair that this one does."""
    shared = {key: sweeps[key][0] for key in REPORTING if len(sweeps.get(key, ())) == 1}
    return replace(FROZEN, changes=shared)


def _reader(
    options: argparse.Namespace, model: dict[str, Any], console: Console
) -> Callable[..., Reading]:
    benchmark, data = BENCHMARKS[options.benchmark], options.data
    if data is None:
        archives = [a for a in benchmark.archives if set(a.corruptions) & set(options.corruptions)]
        if not archives:
            raise DataError(f"there is nothing to download for {options.benchmark}; pass --data")
        data = offer(archives, cache_folder() / options.benchmark, console, agreed=options.download)

    @cache
    def read(severity: int = options.severity) -> Reading:
        wanted = options.corruptions, severity, scorer_for(model), options.samples, options.ids
        return benchmark.read(Selection(data, *wanted))

    return read
