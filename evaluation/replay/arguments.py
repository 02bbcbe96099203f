"""The replay's command line."""

import argparse
from pathlib import Path

from evaluation.benchmarks import BENCHMARKS
from evaluation.protocols import ORDERS, PROTOCOLS
from evaluation.variants import add_set_flag
from m2a.cli import DEFAULT_URL, commas, positive, several, some_of


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="m2a replay",
        description="Score a running server on a benchmark, beside its frozen model.",
    )
    add = parser.add_argument
    add("benchmark", choices=list(BENCHMARKS))
    add("--url", default=DEFAULT_URL, help="the server (%(default)s)")
    add("--data", type=Path, help="the published layout, or clean labelled images to corrupt")
    add("--download", action="store_true", help="without --data, fetch the official files unasked")
    add("--corruptions", type=commas, help="a,b or none; for carla_tta, scenarios (all)")
    add("--severity", type=int, choices=range(1, 6), default=5, help="of corruptions (%(default)s)")
    add("--samples", type=positive, help="images for each corruption")
    add("--ids", type=Path, help="for imagenet_c, a list of wnid/filename, such as RobustBench's")
    add("--batch-size", type=several(positive), help="a,b; by default the benchmark's own")
    add("--protocol", choices=list(PROTOCOLS), help="by default the benchmark's own")
    add("--order", type=some_of(ORDERS), default=["given"], help=f"{','.join(ORDERS)} (given)")
    add(
        "--method",
        type=commas,
        default=["m2a"],
        help="a,b or all; also tent+guard, m2a+pixel, cotta+learning_rate=1e-4; `default` shows "
        "what each part buys (m2a)",
    )
    add("--family", type=commas, help="a,b (patch)")
    add("--seeds", type=several(int), default=[1], help="1,2,3 (1)")
    add_set_flag(parser, "a stream setting; KEY=A,B,C runs each")
    add("--out", type=Path, default=Path("results"), help="folder for the report (%(default)s)")
    options = parser.parse_args()
    benchmark = BENCHMARKS[options.benchmark]
    options.batch_size = options.batch_size or [benchmark.batch_size]
    options.protocol = options.protocol or benchmark.protocol
    options.corruptions = [name.lower() for name in options.corruptions or benchmark.domains]
    if unknown := [name for name in options.corruptions if name not in benchmark.choices]:
        parser.error(f"--corruptions has no {unknown[0]!r}, only {', '.join(benchmark.choices)}")
    if options.ids and options.benchmark != "imagenet_c":
        parser.error("--ids is for imagenet_c")
    return options
