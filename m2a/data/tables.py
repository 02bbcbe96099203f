"""CSV files as spreadsheets save them and people type them."""

import csv
import re
import sys
from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path

from m2a.errors import DataError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
# Terminals' colour codes, the NULs of fixed-width exports, zero-width spaces, joined files' marks.
INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\ufeff]")


def read_text(path: Path) -> str:
    try:
        return INVISIBLE.sub("", path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise DataError(f"{path} isn't UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None
    except OSError as error:
        raise DataError(f"can't read {path}: {error.strerror}") from error


def read_list(path: Path) -> list[str]:
    """The lines of a file that hold anything."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] | None = None
) -> list[dict[str, str]]:
    """The rows under the header that names the required columns. Column names become lower case.

    With `optional`, those are the only other columns that the caller reads, so the rest are named.
    """
    lines = StringIO(read_text(path)).readlines()
    known = [*required, *(optional or ())]
    start, separator, header = _find_header(path, lines, required, known)
    rows, filled = [], set[int]()
    for number, cells in _records(path, lines, start + 1, separator):
        if not any(cells) or _column_names(cells, known) == header:
            continue
        where = f"{path}, line {number}"
        if any(cells[len(header) :]):
            raise DataError(f"{where} has more cells than the header; quote any {separator!r}")
        row = dict(zip(header, cells + [""] * len(header), strict=False))
        if empty := [column for column in required if not row[column]]:
            raise DataError(f"{where} has no {empty[0]}; fill it in or remove the line")
        if broken := [column for column in known if "\n" in row.get(column, "")]:
            raise DataError(f"{where} has a line break in its {broken[0]}; check its quotes")
        rows.append(row)
        filled |= {place for place, cell in enumerate(cells) if cell}
    ignored = [header[n] or f"column {n + 1}" for n in sorted(filled) if header[n] not in known]
    if optional is not None and ignored:
        _warn(
            f"{path}: ignoring {', '.join(map(repr, ignored))}; the columns are {', '.join(known)}"
        )
    return rows


def _find_header(
    path: Path, lines: list[str], required: Sequence[str], known: Sequence[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            header = _column_names(cells, known)
            if set(required) <= set(header):
                if twice := [column for column in known if header.count(column) > 1]:
                    raise DataError(f"{path} has two columns named {twice[0]}; rename one")
                return number, separator, header
    raise DataError(f"{path} needs a header line with the columns {', '.join(required)}")


def _column_names(cells: Sequence[str], known: Sequence[str]) -> list[str]:
    """`Batch Size`, `batch-size` and `BatchSize` all name a known `batch_size`."""
    spellings = {column.replace("_", ""): column for column in known}
    names = (cell.strip().lower() for cell in cells)
    return [spellings.get(re.sub(r"[\s_-]", "", name), name) for name in names]


def _records(
    path: Path, lines: list[str], start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row from `lines[start]` on, with the number of the row's first line."""
    # A row may take several lines. One that reaches the empty line added here has an open quote.
    reader = csv.reader([*lines[start:], "\n"], delimiter=separator, skipinitialspace=True)
    first = start
    try:
        for cells in reader:
            end = start + reader.line_num
            if end > first + 1:
                # A later cell's opening quote can pass for the closing one, unless read strictly.
                text = re.sub(f'" +(?=[{separator}\n]|$)', '"', "".join(lines[first:end]))
                next(
                    csv.reader(
                        StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
                    )
                )
                inner = (line for cell in cells for line in cell.split("\n")[1:])
                if any(separator in line for line in inner):
                    _warn(f"{path}: quotes make one row of lines {first + 1} to {end}")
            yield first + 1, [cell.strip() for cell in cells]
            first = end
    except csv.Error as error:
        raise DataError(
            f"{path}, line {first + 1} opens a quote that isn't closed; close it or remove it"
        ) from error


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
