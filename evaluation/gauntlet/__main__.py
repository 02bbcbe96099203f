"""Replay hard streams to a running server: frozen, plain M2A and guarded M2A on the same frames."""

import argparse
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.progress import Progress
from rich.table import Column, Table

from evaluation.client import Server
from evaluation.footage import Stage
from evaluation.gauntlet.runs import Runner
from evaluation.gauntlet.streams import BATCH_SIZES, CONDITIONS, TRIALS, Footage
from evaluation.results import write_results
from evaluation.scoring import scorer_for
from evaluation.variants import add_set_flag
from m2a.cli import DEFAULT_URL, errors_as_one_line, plain_console, positive, some_of
from m2a.data.archives import unpacking, without_scratch
from m2a.errors import DataError

RUNS = ("frozen", "plain", "guarded")
ERRORS = (*RUNS, "worst_quarter", "served_frozen", "trouble")
SCORES = {"recall": "Mean recall by class", "ap": "AP", "ap50": "AP50"}
REAL_BATCH_SIZE = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a gauntlet", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="a CSV in camera order, class folders, or masks")
    add("--real", type=Path, nargs="+", default=[], help="labelled data to play as it is")
    add("--url", default=DEFAULT_URL, help="the server (%(default)s)")
    add("--streams", type=some_of(TRIALS), default=TRIALS, help=f"of {', '.join(TRIALS)} (all)")
    add("--frames", type=positive, default=1200, help="in each stream (%(default)s)")
    add("--conditions", choices=list(CONDITIONS), default="usual", help="which corruptions to use")
    add("--seed", type=int, default=1, help="of the masks and the shuffles (%(default)s)")
    add_set_flag(parser, "a setting of the guarded runs")
    add("--out", type=Path, default=Path("results/gauntlet"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    if not (options.data or options.real):
        parser.error("give --data to generate streams from, --real, or both")
    if any(len(values) > 1 for _, values in options.set):
        parser.error("--set takes one value for each setting")
    return options


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    with ExitStack() as unpacked:
        options.data = options.data and unpacked.enter_context(unpacking(options.data))
        options.real = {str(p): unpacked.enter_context(unpacking(p)) for p in options.real}
        _run(options)


def _run(options: argparse.Namespace) -> None:
    client, console = Server(options.url), plain_console()
    finds_boxes = client.model["task"] == "detection"
    if finds_boxes and options.data:
        raise DataError("no streams are generated for a detector; give its data as --real")
    guarded = {"method": "m2a", "seed": options.seed, "guard": True, "min_batch": 4}
    guarded |= {key: values[0] for key, values in options.set}
    client.try_out(guarded)

    def footage(data: Path) -> Footage:
        scorer = scorer_for(client.model)
        return Footage(data, scorer, options.frames, options.conditions, options.seed)

    stages: dict[str, list[Stage]] = {}
    if options.data:
        generating = footage(options.data)
        stages = {name: TRIALS[name](generating) for name in options.streams}
    stages |= {name: [Stage("real", footage(data).camera)] for name, data in options.real.items()}
    about = [f"streams generated from {without_scratch(str(options.data))}"] * bool(options.data)
    results: dict[str, Any] = {
        "model": client.model["name"],
        "data": " and ".join(about + ["real streams"] * bool(options.real)),
        "conditions": CONDITIONS[options.conditions],
        "settings": guarded,
        "streams": [],
    }
    with Progress(console=plain_console(stderr=True), transient=True) as progress:
        total = sum((2 + s.scored) * len(s.frames) for trial in stages.values() for s in trial)
        bar = progress.add_task("", total=total)
        runner = Runner(client, partial(progress.advance, bar))
        for name, trial in stages.items():
            progress.update(bar, description=name)
            row = runner.compare(trial, BATCH_SIZES.get(name, REAL_BATCH_SIZE), guarded)
            results["streams"].append({"name": name, **row})
            write_results(options.out, "gauntlet", results)
    rows = results["streams"]
    if not finds_boxes:
        console.print(_table(rows, f"Error, %, on {results['data']}", {k: k for k in ERRORS}))
    for score, title in SCORES.items():
        if f"frozen_{score}" in rows[0]:
            columns = {run: f"{run}_{score}" for run in RUNS}
            trouble = {"trouble": "trouble"} if finds_boxes else {}
            console.print(_table(rows, f"{title}, %", columns | trouble))
    if failed := [row["name"] for row in results["streams"] if not row["holds"]]:
        console.print(f"The guard doesn't hold on: {', '.join(failed)}")
    else:
        console.print("The guard holds on every stream.")


def _table(rows: list[dict[str, Any]], title: str, keys: dict[str, str]) -> Table:
    """`keys` are the rows', by the column's name."""
    columns = (Column(name.replace("_", " "), justify="right") for name in keys)
    table = Table("stream", *columns, title=title)
    for row in rows:
        table.add_row(row["name"], *(f"{row[key]:.1f}" for key in keys.values()))
    table.add_section()
    table.add_row("mean", *(f"{fmean(row[key] for row in rows):.1f}" for key in keys.values()))
    return table


if __name__ == "__main__":
    main()
