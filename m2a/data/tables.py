"""CSV files as spreadsheets save them and people type them."""

import csv
from collections.abc import Sequence
from io import StringIO
from pathlib import Path

from m2a.errors import DataError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DataError(f"{path} isn't UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None
    except OSError as error:
        raise DataError(f"can't read {path}: {error.strerror}") from error


def read_list(path: Path) -> list[str]:
    """The lines of a file that hold anything."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_table(path: Path, required: Sequence[str]) -> list[dict[str, str]]:
    """The rows under the header that names the required columns. Column names become lower case."""
    lines = StringIO(read_text(path)).readlines()
    start, separator, header = _find_header(path, lines, required)
    reader = csv.reader(
        lines[start + 1 :], delimiter=separator, skipinitialspace=True, strict=False
    )
    rows = []
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            where = f"{path}, line {start + 1 + reader.line_num}"
            if any(cells[len(header) :]):
                raise DataError(f"{where} has more cells than the header; quote any {separator!r}")
            row = dict(zip(header, cells + [""] * len(header), strict=False))
            if empty := [column for column in required if not row[column]]:
                raise DataError(f"{where} has no {empty[0]}; fill it in or remove the line")
            rows.append(row)
    except csv.Error as error:
        raise DataError(f"{path}, line {start + 1 + reader.line_num}: {error}") from error
    return rows


def _find_header(
    path: Path, lines: list[str], required: Sequence[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []
            )
            header = [cell.strip().lower() for cell in cells]
            if set(required) <= set(header):
                if twice := [column for column in required if header.count(column) > 1]:
                    raise DataError(f"{path} has two columns named {twice[0]}; rename one")
                return number, separator, header
    raise DataError(f"{path} needs a header line with the columns {', '.join(required)}")
