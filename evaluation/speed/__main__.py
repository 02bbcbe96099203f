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
from m2a.cli import commas, errors_as_one_line, positive, several, some_of
from m2a.errors import DataError
from m2a.models.hardware import choose_device, choose_precision
from m2a.models.loading import DEFAULT_MODEL

PARTS = ("steps", "cameras", "full-hd", "streams", "requests", "neighbours")
PRECISIONS = ("bf16", "fp32", "int8")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a speed", description=__doc__)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a name or a folder (%(default)s)")
    add("--random-weights", action="store_true", help="of a timm architecture, without a download")
    add("--device", default="auto")
    add("--precision", default="auto", choices=["auto", *PRECISIONS])
    add("--also", type=some_of(PRECISIONS), default=[], help="further precisions, for steps")
    add("--parts", type=some_of(PARTS), default=PARTS[:2], help=f"{','.join(PARTS)} (the first 2)")
    add("--batch-size", type=positive, default=16, help="of a step (%(default)s)")
    add("--rounds", type=positive, default=5, help="timed steps of each contender (%(default)s)")
    add("--budgets", type=_budgets, default="0.09", help="a,b (%(default)s)")
    add("--cameras", type=positive, default=32, help="(%(default)s)")
    add("--photos", type=Path, help="a folder of images that the cameras send (generated ones)")
    add("--peer-workers", type=several(positive), help="LitServe's; the best is kept (1,2,4,…)")
    add("--peer-batches", type=several(positive), default=[16, 32], help="likewise (16,32)")
    add("--seconds", type=positive, default=30, help="of each load (%(default)s)")
    add("--streams", type=positive, default=10_000, help="(%(default)s)")
    add("--requests", type=positive, default=20_000, help="(%(default)s)")
    add("--abusers", type=commas, help="of the neighbours part, by name (all)")
    add("--camera-percent", type=positive, default=15, help="of the server's time (%(default)s)")
    add("--decoders", type=several(int), default=[0, 16], help="0 is the server's choice (0,16)")
    add("--out", type=Path, default=Path("results/speed"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    if "full-hd" in options.parts and not options.photos:
        parser.error("full-hd needs --photos, since a JPEG's detail sets its time to decode")
    return options


def _budgets(text: str) -> list[float]:
    return list(map(float, commas(text)))


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    device = choose_device(options.device)
    precision = choose_precision(device, options.precision)
    subject = Subject(options.model, options.random_weights, str(device), precision)
    results: dict[str, Any] = {**vars(subject), "threads": torch.get_num_threads()}
    print(f"{subject.model} on {device}, {subject.precision}, {results['threads']} threads")
    options.out.mkdir(parents=True, exist_ok=True)

    def report(part: str, stats: dict[str, Any]) -> None:
        results[part] = stats
        write_results(options.out, "speed", results)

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
    choices = [PeerSettings(*each) for each in product(workers, options.peer_batches)]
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
