"""From the command line to the runs that it asks for."""

import argparse
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from random import Random
from typing import Any

from rich.console import Console

from evaluation.benchmarks import BENCHMARKS
from evaluation.benchmarks.folder import Reading, Selection
from evaluation.client import AS_PUBLISHED, Server
from evaluation.download import ARCHIVES, offer
from evaluation.footage import Stage
from evaluation.protocols import ORDERS, PROTOCOLS, Domains
from evaluation.replay.teaching import MOST_KEPT, in_halves
from evaluation.scoring import scorer_for
from evaluation.variants import FROZEN, Variant, taught, variants
from m2a.errors import DataError
from m2a.files import cache_folder

# If all variants report by one rule, it is only fair that the frozen model does.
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
    def passes(self) -> float:
        return self.cost * sum(len(stage.frames) for stage in self.stages)


def plan(
    options: argparse.Namespace, client: Server, console: Console
) -> tuple[list[Planned], Reading]:
    """In each order, the frozen model and then every variant with every seed."""
    sweeps = dict(options.set) | ({"family": options.family} if options.family else {})
    sizes = sweeps.setdefault("batch_size", options.batch_size)
    if len(sizes) == 1:
        del sweeps["batch_size"]
    methods, benchmark = sweeps.pop("method", options.method), BENCHMARKS[options.benchmark]
    shared = {key: sweeps[key][0] for key in REPORTING if len(sweeps.get(key, ())) == 1}
    frozen, chosen = replace(FROZEN, changes=shared), variants(methods, sweeps, client.model)
    names = {str(method).lower() for method in methods}
    if options.teach:
        _check_teachable(client)
        pupils = [*chosen, frozen] if names & {"source", "all"} else chosen
        chosen += list(taught(pupils, options.teach))
    wanted = [(frozen, options.seeds[0]), *product(chosen, options.seeds)]
    own_sizes = (variant.changes.get("batch_size", 1) for variant, _ in wanted)
    if not all(type(size) is int and size > 0 for size in (*sizes, *own_sizes)):
        raise DataError("batch_size must be a whole number, 1 or more")
    if "all" in names:
        for reason in client.model.get("refused_methods", {}).values():
            console.print(f"Left out: {reason}")
    usual = AS_PUBLISHED | dict(benchmark.settings)
    tried = [client.try_out(usual | {"seed": seed} | each.settings) for each, seed in wanted]
    data = options.data or _download(options, console)

    @cache
    def read(severity: int = options.severity) -> Reading:
        asked = options.corruptions, severity, scorer_for(client.model)
        return benchmark.read(Selection(data, *asked, options.samples, options.ids))

    @cache
    def domains(order: str, *severity: int) -> list[Stage]:
        return [replace(d, frames=ORDERS[order](d.frames)) for d in read(*severity).domains]

    def stages(variant: Variant, order: str, seed: int) -> list[Stage]:
        def protocol(domains: Domains) -> list[Stage]:
            return PROTOCOLS[options.protocol](domains, Random(seed))

        if not options.teach:
            return protocol(partial(domains, order))
        kept = variant.changes.get("review_frames", MOST_KEPT)
        return in_halves(protocol, partial(domains, order), variant.labels, kept)

    return [
        Planned(
            variant,
            order,
            variant.changes.get("batch_size", max(sizes)),
            state["settings"],
            1 + state["step_cost"],
            stages(variant, order, seed),
        )
        for order in dict.fromkeys(options.order)
        for (variant, seed), state in zip(wanted, tried, strict=True)
    ], read()


def _check_teachable(client: Server) -> None:
    if (task := client.model["task"]) not in ("classification", "multi-label"):
        raise DataError(f"--teach is for a classifier, and the served model is for {task}")
    if not client.try_out({}).get("teaching"):
        raise DataError(f"the server at {client.url} doesn't learn from labels; upgrade it")


def _download(options: argparse.Namespace, console: Console) -> Path:
    name, wanted = options.benchmark, set(options.corruptions)
    archives = [each for each in ARCHIVES.get(name, []) if wanted.intersection(each.corruptions)]
    if not archives:
        raise DataError(f"there is nothing to download for {name}; pass --data")
    return offer(archives, cache_folder() / name, console, agreed=options.download)
