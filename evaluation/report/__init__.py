"""Replays' results as a conclusion and tables on the terminal, in files, and on one page."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from evaluation.report import formats
from evaluation.report.comparisons import comparisons
from evaluation.report.conclusion import conclude
from evaluation.report.tables import tables
from evaluation.results import Results


def report(
    results: Sequence[Results], folder: Path, console: Console, unfinished: Sequence[str] = ()
) -> None:
    """`unfinished` names the replays that have runs still to make."""
    compared = comparisons(results)
    conclusion, found = conclude(compared, unfinished), list(tables(compared))
    console.print("", *conclusion.paragraphs, "", sep="\n")
    for table in found:
        for part in formats.for_terminal(table, console.width):
            console.print(part)
        (folder / f"{table.name}.csv").write_text(formats.as_csv(table), "utf-8", newline="")
    console.print(conclusion.sentence)  # again, since the tables have scrolled it away
    (folder / "tables.md").write_text(formats.markdown_file(conclusion, found), "utf-8")
    (folder / "tables.tex").write_text(formats.latex_file(conclusion, found), "utf-8")
    try:
        from evaluation.report.page import page
    except ImportError as error:
        console.print(f"Wrote tables to {folder}. The page needs the `evaluation` extra: {error}")
        return
    (folder / "report.html").write_text(page(conclusion, compared, found), "utf-8")
    console.print(f"Wrote {folder / 'report.html'}, with its tables and figures' data beside it")
