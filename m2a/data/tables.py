"""CSV files as spreadsheets save them and people type them."""

import csv
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from io import StringIO
from pathlib import Path

from m2a.errors import DataError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
LONGEST_HEADER = 130_000  # just under the `csv` module's limit for a cell
# Terminals' colour codes, the NULs of fixed-width exports, zero-width spaces, joined files' marks.
INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0\u200b\ufeff]")
FLAGS = {"false": False, "no": False, "true": True, "yes": True}


@dataclass(frozen=True)
class Table:
    file: Path
    titles: list[str]  # of the columns, as written
    names: list[str]  # the same in lower case, or as the reader spells them
    rows: dict[str, dict[str, str]]  # by their places in the file, and then by column

    def require(self, *columns: str) -> None:
        for where, row in self.rows.items():
            if empty := [column for column in columns if not row[column]]:
                raise DataError(f"{where} has no {empty[0]}; fill it in or remove the line")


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


def read_flag(text: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(text.replace(",", ".")))
    except ValueError:
        return FLAGS.get(text.lower())


def read_number(word: str, where: str, example: str = "") -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(f"{where} has {word[:40]!r}, which isn't a number{example}")
    return value


def no_formula(text: str) -> str:
    """A cell to write, which a spreadsheet won't run."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], *, comments: bool = False
) -> list[dict[str, str]]:
    """The rows under the header that names the required columns. Unknown ones get a warning."""
    known = [*required, *optional]
    table = read_rows(
        path, known, lambda names: set(required) <= set(names), ", ".join(required), comments
    )
    table.require(*required)
    rows = list(table.rows.values())
    if others := [repr(n) for n in table.names if n not in known and any(row[n] for row in rows)]:
        _warn(f"{path}: ignoring {', '.join(others)}; the columns are {', '.join(known)}")
    return rows


def read_rows(
    path: Path,
    known: Sequence[str],
    is_header: Callable[[Sequence[str]], bool],
    needs: str,
    comments: bool = False,
) -> Table:
    """`needs` tells the user which columns make a header. `comments` begin their lines with #."""
    lines = StringIO(read_text(path)).readlines()
    if comments:  # a spreadsheet quotes one that holds its separator
        lines = ["\n" if line.lstrip(' \t"').startswith("#") else line for line in lines]
    if not (found := _find_header(lines, lambda cells: is_header(_column_names(cells, known)))):
        raise DataError(f"{path} needs a header line with the columns {needs}")
    start, separator, titles = found
    header, rows = _column_names(titles, known), {}
    names = [name or f"column {place}" for place, name in enumerate(header, 1)]
    if twice := [column for column in known if header.count(column) > 1]:
        raise DataError(f"{path} has two columns named {twice[0]}; rename one")
    for number, cells in _records(path, lines, start + 1, separator):
        if not any(cells) or _is_repeated(header, cells, known):
            continue
        where = f"{path}, line {number}"
        if any(cells[len(header) :]):
            raise DataError(f"{where} has more cells than the header; quote any {separator!r}")
        rows[where] = row = dict(zip(names, cells + [""] * len(names), strict=False))
        if broken := [column for column in known if "\n" in row.get(column, "")]:
            raise DataError(f"{where} has a line break in its {broken[0]}; check its quotes")
    return Table(path, titles, names, rows)


def _find_header(
    lines: list[str], is_header: Callable[[Sequence[str]], bool]
) -> tuple[int, str, list[str]] | None:
    """The separator is the one under which a line has the wanted columns."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in SEPARATORS:
            reader = csv.reader([line[:LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
            if is_header(cells := next(reader, [])):
                return number, separator, [cell.strip() for cell in cells]
    return None


def _is_repeated(header: list[str], cells: list[str], known: Sequence[str]) -> bool:
    """As where files were joined. The first cell spares most rows the rest."""
    return all(_column_names(cells[:end], known) == header[:end] for end in (1, None))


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
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    reader, first = read([*lines[start:], "\n"]), start
    try:
        for cells in reader:
            end = start + reader.line_num
            if end > first + 1:
                # A later cell's opening quote can pass for the closing one, unless read strictly.
                text = re.sub(f'" +(?=[{separator}\n]|$)', '"', "".join(lines[first:end]))
                next(read(StringIO(text), strict=True))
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
