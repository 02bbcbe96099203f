"""Replays' results as tables on the terminal, in files, and on one page."""

from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from evaluation.report import formats
from evaluation.report.entries import comparisons
from evaluation.report.tables import tables
from evaluation.results import Results


def report(results: Sequence[Results], folder: Path, console: Console) -> None:
    compared = comparisons(results)
    found = list(tables(compared))
    for table in found:
        for part in formats.for_terminal(table, console.width):
            console.print(part)
        (folder / f"{table.name}.csv").write_text(formats.as_csv(table), "utf-8", newline="")
    (folder / "tables.md").write_text("\n".join(map(formats.as_markdown, found)), "utf-8")
    (folder / "tables.tex").write_text("\n".join(map(formats.as_latex, found)), "utf-8")
    try:
        from evaluation.report.page import page
    except ImportError as error:
        console.print(f"Wrote tables to {folder}. The page needs the `evaluation` extra: {error}")
        return
    (folder / "report.html").write_text(page(compared, found), "utf-8")
    console.print(f"Wrote {folder / 'report.html'}, with its tables and figures' data beside it")
