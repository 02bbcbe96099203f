"""Measure inference, steps and servers side by side: same precision, threads and images."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from evaluation.results import write_results
from evaluation.speed import host, in_process, labels
from evaluation.speed.subject import Figures, Subject
from m2a.cli import commas, errors_as_one_line, positive, several, some_of
from m2a.errors import DataError
from m2a.models.hardware import RUNTIMES, choose_device, choose_precision
from m2a.models.loading import DEFAULT_MODEL

PARTS = (
    "steps",
    "cameras",
    "full-hd",
    "spare",
    "labels",
    "host",
    "features",
    "streams",
    "requests",
    "neighbours",
)
PRECISIONS = ("bf16", "fp32", "int8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a speed", description=__doc__)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a name or a folder (%(default)s)")
    add("--random-weights", action="store_true", help="of a timm architecture, without a download")
    add("--device", default="auto")
    add("--precision", default="auto", choices=["auto", *PRECISIONS])
    add("--runtime", default="auto", choices=RUNTIMES, help="ours")
    add("--also", type=some_of(PRECISIONS), default=[], help="further precisions")
    add("--parts", type=some_of(PARTS), default=PARTS[:2], help=f"{', '.join(PARTS)} (the first 2)")
    add("--batch-size", type=positive, default=16, help="of a step (%(default)s)")
    add("--rounds", type=positive, default=5, help="timed steps of each contender (%(default)s)")
    add("--budgets", type=_budgets, default="0.09", help="a,b (%(default)s)")
    add("--cameras", type=positive, default=32, help="(%(default)s)")
    add("--photos", type=Path, help="a folder of images to use (generated ones)")
    add("--frames", type=positive, default=1000, help="whose labels are compared (%(default)s)")
    add("--peer-workers", type=several(positive), help="LitServe's; the best is kept (1,2,4,…)")
    add("--peer-batches", type=several(positive), default=[16, 32], help="likewise (16,32)")
    add("--seconds", type=positive, default=30, help="of each load (%(default)s)")
    add("--streams", type=positive, default=10_000, help="(%(default)s)")
    add("--requests", type=positive, default=20_000, help="(%(default)s)")
    add("--features", type=commas, help="of that part, by name (all)")
    add("--abusers", type=commas, help="of the neighbours part, by name (all)")
    add("--camera-percent", type=positive, default=15, help="of the server's time (%(default)s)")
    add("--decoders", type=several(int), default=[0, 16], help="0 is the server's choice (0,16)")
    add("--out", type=Path, default=Path("results/speed"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    if "full-hd" in options.parts and not options.photos:
        parser.error("full-hd needs --photos, since a JPEG's detail sets its time to decode")
    return options


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    device, threads = choose_device(options.device), torch.get_num_threads()
    precision = choose_precision(device, options.precision)
    options.peer_workers = options.peer_workers or [2**n for n in range(threads.bit_length())]
    subject = Subject(
        options.model, options.random_weights, str(device), precision, options.runtime
    )
    results: dict[str, Any] = {**subject._asdict(), "threads": threads}
    print(f"{subject.model} on {device}, {precision}, {threads} threads")
    options.out.mkdir(parents=True, exist_ok=True)
    for part, figures in _parts(subject, options):
        results[part] = figures
        write_results(options.out, "speed", results)


def _parts(subject: Subject, options: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    if "steps" in options.parts:
        title = f"batches of {options.batch_size}"
        yield "steps", _print(title, in_process.steps(subject, options))
    if "labels" in options.parts:
        yield "labels", _print("against timm in fp32", labels.measure(subject, options))
    if "host" in options.parts:
        yield "host", _print("beside the network", host.measure(subject, options))
    if "features" in options.parts:
        yield "features", _print("usual, and ten times that", _features(options.features))
    if set(options.parts) <= {"steps", "labels", "host", "features"}:
        return
    try:
        from evaluation.speed import cameras, neighbours
    except ImportError as error:
        raise DataError(
            f"the servers' parts need the `speed` extra; or pass --parts steps ({error})"
        ) from error
    for part, measure in {
        "cameras": cameras.small_frames,
        "full-hd": cameras.full_hd,
        "spare": cameras.spare_time,
        "streams": cameras.memory_of_streams,
        "requests": cameras.memory_over_requests,
    }.items():
        if part in options.parts:
            yield part, _print(f"{part}, {options.cameras} streams", measure(subject, options))
    tables = {}
    for decoders in options.decoders if "neighbours" in options.parts else ():
        title = f"{decoders or 'default'} decoders"
        tables[title] = _print(title, neighbours.measure(subject, options, decoders))
        yield "neighbours", tables


def _features(names: list[str] | None) -> Figures:
    try:
        from evaluation.speed.features import FEATURES, measure
    except ImportError as error:
        raise DataError(f"the features need the `speed` and `all` extras ({error})") from error
    if set(names or ()) - FEATURES.keys():
        raise DataError(f"--features takes {', '.join(FEATURES)}")
    return measure(names or FEATURES)


def _print(title: str, figures: Figures) -> dict[str, Any]:
    """Each as it comes: the rows of a table, and then single figures."""
    printed: dict[str, Any] = {}
    print()
    for name, row in figures:
        if isinstance(row, dict):
            if not printed:
                print(f"{title:28}", *(f"{column:>9}" for column in row))
            cells = (f"{v:9.{0 if v >= 100 or isinstance(v, int) else 2}f}" for v in row.values())
            print(f"{name:28}", *cells, flush=True)
        else:
            print(f"{name}: {row:.5g}", flush=True)
        printed[name] = row
    return printed


def _budgets(text: str) -> list[float]:
    return list(map(float, commas(text)))


if __name__ == "__main__":
    main()
