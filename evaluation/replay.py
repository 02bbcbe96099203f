"""`python -m evaluation.replay`: score a running server on a benchmark, beside its frozen model."""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

from rich.console import Console
from rich.progress import Progress

from evaluation.benchmarks import BENCHMARKS
from evaluation.benchmarks.base import Benchmark, Reading, Selection
from evaluation.client import Client
from evaluation.corruptions import cache_folder
from evaluation.download import offer
from evaluation.overlays import save_overlay
from evaluation.play import AS_PUBLISHED, play
from evaluation.protocols import PROTOCOLS, Stage
from evaluation.results import Run, score, tables, write_results
from evaluation.variants import FROZEN, Variant, sweep, variants
from m2a.cli import DEFAULT_URL, commas, errors_as_one_line, integers, plain_console, positive
from m2a.data.scores import Tally
from m2a.errors import DataError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m evaluation.replay", description=__doc__)
    add = parser.add_argument
    add("benchmark", choices=list(BENCHMARKS))
    add("--url", default=DEFAULT_URL, help="the server (%(default)s)")
    add("--data", type=Path, help="the published layout, or clean labelled images to corrupt")
    add("--download", action="store_true", help="without --data, fetch the official files unasked")
    add("--corruptions", type=commas, help="a,b or none; for carla_tta, scenarios (all)")
    add("--severity", type=int, choices=range(1, 6), default=5, help="(%(default)s)")
    add("--samples", type=positive, help="images for each corruption")
    add("--ids", type=Path, help="for imagenet_c, a list of wnid/filename, such as RobustBench's")
    add("--batch-size", type=positive, help="by default the benchmark's own")
    add("--protocol", choices=list(PROTOCOLS), help="by default the benchmark's own")
    add("--method", type=commas, default=["m2a"], help="a,b (m2a)")
    add("--family", type=commas, help="a,b (patch)")
    add("--seeds", type=integers, default=[1], help="1,2,3 (1)")
    add(
        "--set",
        type=sweep,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a stream setting; KEY=A,B,C runs each",
    )
    add("--out", type=Path, default=Path("results"), help="folder for results.json (%(default)s)")
    options = parser.parse_args()
    benchmark = BENCHMARKS[options.benchmark]
    options.batch_size = options.batch_size or benchmark.batch_size
    options.protocol = options.protocol or benchmark.protocol
    options.corruptions = [name.lower() for name in options.corruptions or benchmark.domains]
    if unknown := [name for name in options.corruptions if name not in benchmark.choices]:
        parser.error(
            f"--corruptions has no {unknown[0]!r}; there are {', '.join(benchmark.choices)}"
        )
    if options.ids and options.benchmark != "imagenet_c":
        parser.error("--ids is for imagenet_c")
    return options


def replay(options: argparse.Namespace, console: Console) -> None:
    benchmark, client = BENCHMARKS[options.benchmark], Client(options.url)
    sweeps = dict(options.set) | ({"family": options.family} if options.family else {})
    plan = [(FROZEN, options.seeds[0])]
    plan += [(v, seed) for v in variants(options.method, sweeps) for seed in options.seeds]
    for variant, seed in plan:  # a wrong setting shows now, not an hour in
        with client.stream(_settings(benchmark, variant, seed)):
            pass

    read = _reader(benchmark, options, client.model["labels"], console)
    protocol = PROTOCOLS[options.protocol]
    stages = {seed: protocol(lambda *at: read(*at).domains, Random(seed)) for seed in options.seeds}
    results = _description(options, read(), client.model)
    console.print(f"{client.model['name']} on {read().origin}; {options.protocol} protocol")
    options.out.mkdir(parents=True, exist_ok=True)
    with Progress(console=plain_console(stderr=True), transient=True) as progress:
        total = sum(len(stage.frames) for _, seed in plan for stage in stages[seed])
        bar = progress.add_task("", total=total)
        for variant, seed in plan:
            progress.update(bar, description=variant.name)
            run = _run(client, variant, seed, stages[seed], options, lambda: progress.advance(bar))
            results["runs"].append(run)
            write_results(options.out, results)
    for table in tables(results["runs"]):
        console.print(table)
    console.print(f"Wrote {options.out / 'results.json'}")


def _reader(
    benchmark: Benchmark, options: argparse.Namespace, labels: list[str], console: Console
) -> Callable[..., Reading]:
    data = options.data
    if data is None:
        archives = [a for a in benchmark.archives if set(a.corruptions) & set(options.corruptions)]
        if not archives:
            raise DataError(
                f"there is nothing to download for this {options.benchmark}; pass --data"
            )
        data = offer(archives, cache_folder() / options.benchmark, console, agreed=options.download)
    selection = Selection(
        data, options.corruptions, options.severity, labels, options.samples, options.ids
    )
    return cache(
        lambda severity=options.severity: benchmark.read(replace(selection, severity=severity))
    )


def _settings(benchmark: Benchmark, variant: Variant, seed: int) -> dict[str, Any]:
    return {**AS_PUBLISHED, **benchmark.settings, "seed": seed, **variant.settings}


def _run(
    client: Client,
    variant: Variant,
    seed: int,
    stages: Sequence[Stage],
    options: argparse.Namespace,
    advance: Callable[[], None],
) -> Run:
    benchmark = BENCHMARKS[options.benchmark]
    names = [stage.name for stage in stages if stage.scored]
    tallies, frames = {name: Tally(len(client.model["labels"])) for name in names}, Counter[str]()
    started = time.monotonic()
    with client.stream(_settings(benchmark, variant, seed)) as stream:
        for answered in play(stream, stages, options.batch_size, crop=benchmark.crop):
            if answered.stage.scored:
                tallies[answered.stage.name].add(answered.truth, answered.predicted)
                frames[answered.stage.name] += 1
                save_overlay(answered, variant.name, options.out / "overlays")
            advance()
        settings = stream.call("GET", "/settings")
    return {
        "name": variant.name,
        **{key: settings[key] for key in ("method", "family", "seed")},
        **score(tallies, frames, client.model),
        "seconds": round(time.monotonic() - started, 1),
        "settings": settings,
    }


def _description(
    options: argparse.Namespace, reading: Reading, model: dict[str, Any]
) -> dict[str, Any]:
    return {
        **{
            key: getattr(options, key)
            for key in ("benchmark", "protocol", "severity", "batch_size")
        },
        "data": reading.origin,
        "published_layout": reading.published,
        "model": {key: value for key, value in model.items() if key != "labels"},
        "runs": [],
    }


if __name__ == "__main__":
    with errors_as_one_line():
        replay(parse_arguments(), plain_console())
