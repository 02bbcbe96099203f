"""A report's parts for the terminal, a spreadsheet, Markdown and LaTeX. Names stay text in each."""

import csv
import re
from collections.abc import Iterator, Sequence
from io import StringIO

import rich.table
from rich.box import SIMPLE_HEAD

from evaluation.report.conclusion import Conclusion
from evaluation.report.entries import Estimate
from evaluation.report.tables import Table
from m2a.data.tables import no_formula

COLUMN_WIDTH = 15
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
    "×": r"$\times$",
}


def shown(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    value = f"{estimate.value:,}" if isinstance(estimate.value, int) else f"{estimate.value:z.1f}"
    return f"{value} ± {estimate.spread:.1f}" if estimate.spread else value


def grid(table: Table) -> list[list[str]]:
    """The header, and then each row, as text."""
    columns = table.columns
    rows = ([name, *(shown(row.get(c)) for c in columns)] for name, row in table.rows.items())
    return [["", *columns], *rows]


def for_terminal(table: Table, width: int) -> Iterator[rich.table.Table]:
    """With a column for each variant, in as many parts as the width asks for."""
    header, *rows = zip(*grid(table), strict=True)
    each = max(1, (width - max(len(row[0]) for row in rows)) // COLUMN_WIDTH)
    for start in range(1, len(header), each):
        caption = table.note if start + each >= len(header) else None
        part = rich.table.Table("", title=table.title, caption=caption, box=SIMPLE_HEAD)
        for name in header[start : start + each]:
            part.add_column(name, justify="right", overflow="fold")
        for row in rows:
            part.add_row(row[0], *row[start : start + each])
        yield part


def as_csv(table: Table) -> str:
    """A spread has a column of its own, so that every cell is a number."""
    parts = [
        (column, part)
        for column in table.columns
        for part in ("value", "spread")
        if any(getattr(row.get(column), part, None) is not None for row in table.rows.values())
    ]
    text = StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", *(no_formula(c + " ±" * (part == "spread")) for c, part in parts)])
    for name, row in table.rows.items():
        values = (getattr(row.get(column), part, None) for column, part in parts)
        writer.writerow([no_formula(name), *("" if v is None else round(v, 3) for v in values)])
    return text.getvalue()


def markdown_file(conclusion: Conclusion, tables: Sequence[Table]) -> str:
    sentence, *rest = map(_markdown_text, conclusion.paragraphs)
    # A paragraph may start with a model's name, which must not make a heading or a list.
    rest = [re.sub(r"^(\d*)([#+.)-])", r"\1\\\2", paragraph) + "\n" for paragraph in rest]
    return "\n".join([f"**{sentence}**\n", *rest, *map(as_markdown, tables)])


def latex_file(conclusion: Conclusion, tables: Sequence[Table]) -> str:
    """The conclusion is in comments, so that a paper which inputs the file gets only its tables."""
    comments = (f"% {' '.join(paragraph.split())}" for paragraph in conclusion.paragraphs)
    return "\n".join([*comments, "", *map(as_latex, tables)])


def as_markdown(table: Table) -> str:
    header, *rows = ("| " + " | ".join(map(_markdown_text, row)) + " |" for row in grid(table))
    rule = "|---|" + "--:|" * len(table.columns)
    title, note = _markdown_text(table.title), _markdown_text(table.note)
    return "\n".join([f"## {title}", "", header, rule, *rows, "", note, ""])


def as_latex(table: Table) -> str:
    """It needs the booktabs and graphicx packages."""

    def escape(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX))

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in grid(table))
    return "\n".join([
        r"\begin{table}\centering",
        rf"\caption{{{escape(f'{table.title}. {table.note}')}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}",
        r"\toprule", header, r"\midrule", *rows, r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
        "",
    ])  # fmt: skip


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", " ".join(text.split()))
