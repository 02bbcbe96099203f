"""Merge replays' results into one report, as when comparing models."""

import argparse
from pathlib import Path

from evaluation.report import report
from evaluation.results import is_unfinished, read_results
from m2a.cli import errors_as_one_line, plain_console


@errors_as_one_line()
def main() -> None:
    parser = argparse.ArgumentParser(prog="m2a report", description=__doc__)
    add = parser.add_argument
    add("results", type=Path, nargs="+", help="replays' --out folders")
    add("--out", type=Path, default=Path("results/merged"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    results = [read_results(path) for path in options.results]
    stored = zip(options.results, results, strict=True)
    unfinished = [str(path) for path, each in stored if is_unfinished(path, each)]
    options.out.mkdir(parents=True, exist_ok=True)
    report(results, options.out, plain_console(), unfinished)


if __name__ == "__main__":
    main()
