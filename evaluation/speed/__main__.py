"""Measure inference, steps and servers side by side: same precision, threads and images."""

import argparse
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import torch

from evaluation.results import write_results
from evaluation.speed import in_process
from evaluation.speed.subject import PeerSettings, Row, Subject
from m2a.cli import commas, errors_as_one_line, integers, positive
from m2a.errors import DataError
from m2a.models.hardware import choose_device, choose_precision
from m2a.models.loading import DEFAULT_MODEL

PARTS = ("steps", "cameras", "full-hd", "streams", "requests", "neighbours")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a speed", description=__doc__)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a name or a folder (%(default)s)")
    add(
        "--random-weights",
        action="store_true",
        help="--model is a timm architecture; nothing is downloaded",
    )
    add("--device", default="auto")
    add("--precision", default="auto", choices=["auto", "bf16", "fp32", "int8"])
    add(
        "--also",
        type=commas,
        default=[],
        help="further rows of steps: timm's inference in bf16 or fp32, and our own two in int8",
    )
    add(
        "--parts",
        type=commas,
        default=PARTS[:2],
        help=f"of {','.join(PARTS)} (the first two); steps needs no server",
    )
    add("--batch-size", type=positive, default=16, help="of a step (%(default)s)")
    add("--rounds", type=positive, default=5, help="timed steps of each contender (%(default)s)")
    add(
        "--budgets",
        type=lambda text: list(map(float, commas(text))),
        default=[0.09],
        help="a,b (0.09)",
    )
    add("--cameras", type=positive, default=32, help="(%(default)s)")
    add(
        "--photos",
        type=Path,
        help="a folder of images that the cameras send; full-hd tiles them (generated ones)",
    )
    add(
        "--peer-workers",
        type=integers,
        help="LitServe's, of which the best is kept (1, 2, 4, … up to the cores)",
    )
    add("--peer-batches", type=integers, default=[16, 32], help="likewise, its largest (16,32)")
    add("--seconds", type=positive, default=30, help="of each load (%(default)s)")
    add("--streams", type=positive, default=10_000, help="(%(default)s)")
    add("--requests", type=positive, default=20_000, help="(%(default)s)")
    add("--abusers", type=commas, help="of the neighbours part, by name (all)")
    add(
        "--camera-percent",
        type=positive,
        default=15,
        help="of the server's time that the neighbours' camera takes (%(default)s)",
    )
    add(
        "--decoders",
        type=integers,
        default=[0, 16],
        help="of the neighbours' servers, in turn; 0 is the server's own choice (0,16)",
    )
    add("--out", type=Path, default=Path("results/speed"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    if set(options.parts) - set(PARTS):
        parser.error(f"--parts takes {', '.join(PARTS)}")
    if set(options.also) - {"bf16", "fp32", "int8"}:
        parser.error("--also takes bf16, fp32, int8")
    if "full-hd" in options.parts and not options.photos:
        parser.error("full-hd needs --photos, since a JPEG's detail sets its time to decode")
    if min(*options.peer_batches, *options.peer_workers or (), 1) < 1:
        parser.error("--peer-workers and --peer-batches take numbers from 1")
    return options


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    device = choose_device(options.device)
    subject = Subject(
        options.model,
        options.random_weights,
        str(device),
        choose_precision(device, options.precision),
    )
    results: dict[str, Any] = {
        "format": "m2a-speed",
        **vars(subject),
        "threads": torch.get_num_threads(),
    }
    print(f"{subject.model} on {device}, {subject.precision}, {results['threads']} threads")
    options.out.mkdir(parents=True, exist_ok=True)

    def report(part: str, stats: dict[str, Any]) -> None:
        results[part] = stats
        write_results(options.out, results)

    if "steps" in options.parts:
        rows = in_process.measure(
            subject, options.batch_size, options.rounds, options.budgets, options.also
        )
        report("steps", _table(f"batches of {options.batch_size}", rows))
    if set(options.parts) == {"steps"}:
        return
    try:
        from evaluation.speed import cameras, memory, neighbours
    except ImportError as error:
        raise DataError(
            f"the servers' parts need the `speed` extra; or pass --parts steps ({error})"
        ) from error
    workers = options.peer_workers or [2**n for n in range(results["threads"].bit_length())]
    choices = [PeerSettings(*each) for each in product(workers, options.peer_batches or [16])]
    contest = cameras.Contest(subject, options.cameras, options.seconds, choices)
    for part, measure in (("cameras", contest.small_frames), ("full-hd", contest.full_hd)):
        if part in options.parts:
            rows, facts = measure(options.photos)
            report(part, _table(f"{part}, {options.cameras} streams", rows) | _print_list(facts))
    if "streams" in options.parts:
        report("streams", _print_list(memory.of_streams(subject, options.streams)))
    if "requests" in options.parts:
        report("requests", _print_list(memory.over_requests(subject, options.requests)))
    if "neighbours" in options.parts:
        tables = {}
        for decoders in options.decoders:
            title = f"{decoders or 'default'} decoders"
            measured = neighbours.measure(
                subject, options.seconds, options.abusers, decoders, options.camera_percent / 100
            )
            tables[title] = _print_rows(title, measured)
            report("neighbours", tables)


def _table(title: str, rows: list[Row]) -> dict[str, Any]:
    """With each row's time for a frame, against the first row's."""
    first = rows[0].frames_per_second
    return _print_rows(
        title, ((row.name, row.stats() | {"× time": first / row.frames_per_second}) for row in rows)
    )


def _print_rows(title: str, rows: Iterable[tuple[str, dict[str, float]]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for name, stats in rows:
        if not table:
            print(f"\n{title:28}", *(f"{column:>9}" for column in stats))
        cells = (f"{v:9.{0 if v >= 100 or isinstance(v, int) else 2}f}" for v in stats.values())
        print(f"{name:28}", *cells, flush=True)
        table[name] = stats
    return table


def _print_list(stats: dict[str, Any]) -> dict[str, Any]:
    print("", *(f"{name}: {value:.5g}" for name, value in stats.items()), sep="\n", flush=True)
    return stats


if __name__ == "__main__":
    main()
