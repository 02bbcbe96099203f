"""Replay hard streams to a running server: frozen, plain M2A and guarded M2A on the same frames."""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import Progress
from rich.table import Column, Table

from evaluation.client import Client
from evaluation.gauntlet.runs import Runner
from evaluation.gauntlet.streams import BATCH_SIZES, CONDITIONS, TRIALS, Footage
from evaluation.results import write_results
from evaluation.scoring import scorer_for
from evaluation.variants import add_set_flag
from m2a.cli import DEFAULT_URL, errors_as_one_line, plain_console, positive, some_of
from m2a.data.archives import unpacking, without_scratch
from m2a.errors import DataError

COLUMNS = ("frozen", "plain", "guarded", "worst_quarter", "served_frozen")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a gauntlet", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a CSV in camera order, class folders, or masks")
    add("--url", default=DEFAULT_URL, help="the server (%(default)s)")
    add("--streams", type=some_of(TRIALS), default=TRIALS, help=f"of {', '.join(TRIALS)} (all)")
    add("--frames", type=positive, default=1200, help="in each stream (%(default)s)")
    add("--conditions", choices=list(CONDITIONS), default="usual", help="which corruptions to use")
    add("--seed", type=int, default=1, help="of the masks and the shuffles (%(default)s)")
    add_set_flag(parser, "a setting of the guarded runs")
    add("--out", type=Path, default=Path("results/gauntlet"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    if any(len(values) > 1 for _, values in options.set):
        parser.error("--set takes one value for each setting")
    return options


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    with unpacking(options.data) as options.data:
        _run(options)


def _run(options: argparse.Namespace) -> None:
    client, console = Client(options.url), plain_console()
    if client.model["task"] == "detection":
        raise DataError("the gauntlet doesn't score boxes; for a detector, use `m2a replay folder`")
    scorer = scorer_for(client.model)
    footage = Footage(options.data, scorer, options.frames, options.conditions, options.seed)
    guarded = {"method": "m2a", "seed": options.seed, "guard": True, "budget": 1, "min_batch": 4}
    guarded |= {key: values[0] for key, values in options.set}
    client.try_out(guarded)
    stages = {name: TRIALS[name](footage) for name in options.streams}
    results: dict[str, Any] = {
        "model": client.model["name"],
        "data": f"streams generated from {without_scratch(str(options.data))}",
        "conditions": footage.conditions,
        "settings": guarded,
        "streams": [],
    }
    with Progress(console=plain_console(stderr=True), transient=True) as progress:
        total = sum((2 + s.scored) * len(s.frames) for trial in stages.values() for s in trial)
        bar = progress.add_task("", total=total)
        runner = Runner(client, partial(progress.advance, bar))
        for name, trial in stages.items():
            progress.update(bar, description=name)
            row = runner.compare(trial, BATCH_SIZES[name], guarded)
            results["streams"].append({"name": name, **row})
            write_results(options.out, "gauntlet", results)
    console.print(_table(results["streams"], f"Error, %, on {results['data']}"))
    if failed := [row["name"] for row in results["streams"] if not row["holds"]]:
        console.print(f"The guard doesn't hold on: {', '.join(failed)}")
    else:
        console.print("The guard holds on every stream.")


def _table(rows: list[dict[str, Any]], title: str) -> Table:
    columns = (Column(key.replace("_", " "), justify="right") for key in COLUMNS)
    table = Table("stream", *columns, title=title)
    for row in rows:
        table.add_row(row["name"], *(f"{row[key]:.1f}" for key in COLUMNS))
    table.add_section()
    table.add_row("mean", *(f"{fmean(row[key] for row in rows):.1f}" for key in COLUMNS))
    return table


if __name__ == "__main__":
    main()
