"""Labels in a CSV: a class for each image, a 0 or 1 for each class, or a box in each row."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from m2a.data.boxes import CORNERS, Boxes
from m2a.data.files import Note, entries, first_of, is_image, locate, read_number, subfolders
from m2a.data.labels import Spellings, class_key
from m2a.data.pixel_boxes import Drawing, PixelBox, as_shares, stated_size
from m2a.data.tables import Table, read_flag, read_rows
from m2a.data.tags import Tags
from m2a.errors import DataError

# The names of columns, the likeliest first.
PATHS = ("path", "filename", "filepath", "imagepath", "imagename", "image")
LABELS = ("label", "class")
BOX_COLUMNS = (  # of any convention
    ("xmin", "ymin"), ("x1", "y1"), ("x", "y", "w"), ("x", "y", "width"), ("left", "top", "width"),
    ("xcenter", "ycenter"), ("cx", "cy"), ("bboxx", "bboxy"), ("bbox",),
)  # fmt: skip
UNLABELLED = "unlabeled"  # Roboflow's column for the images that nobody has labelled
CLASSES_FILE, BOXES_FILE = "_classes.csv", "_annotations.csv"  # Roboflow's

Row = tuple[Path, str | Tags | Boxes, dict[str, str]]  # with its cells, by column


def find_table(data: Path) -> Path | None:
    """The CSV that labels a folder: Roboflow's, or the only one of a folder without classes."""
    if data.is_file():
        return data
    tables = [p for p in entries(data) if p.suffix.lower() in (".csv", ".tsv") and p.is_file()]
    exported = [table for table in tables if table.name.lower() in (CLASSES_FILE, BOXES_FILE)]
    if exported or len(tables) != 1:
        return next(iter(exported), None)
    folders = [folder.name.lower() for folder in subfolders(data)]
    is_flat = folders == ["images"] if folders else any(map(is_image, entries(data)))
    return tables[0] if is_flat else None


def read_labels(file: Path, note: Note) -> list[Row]:
    """In the file's order."""
    table = _LabelTable.read(file, least_columns=2)
    label = next(filter(table.has, LABELS), None)
    if file.name.lower() == CLASSES_FILE and not (label and table.is_text(label)):
        return _tags(table, note, all_are_classes=True)
    # A list of crops may say where each was cut from.
    is_plain = table.path == "path" and label == "label"
    if label and all(map(table.has, CORNERS)) and (not is_plain or table.repeats_an_image()):
        return _boxes(table, label, note)
    if not is_plain and any(all(map(table.has, columns)) for columns in BOX_COLUMNS):
        raise DataError(
            f"{file} seems to hold boxes, which need the columns filename, class, "
            f"{', '.join(CORNERS)}"
        )
    if not label:
        return _tags(table, note)
    spellings = Spellings()
    return [
        (table.image(row), spellings.of(normalize("NFC", row[label])), _composed(row))
        for _, row in table.rows(label)
    ]


def listed_in_table(file: Path) -> list[Path]:
    table = _LabelTable.read(file, least_columns=1)
    return list(dict.fromkeys(table.image(row) for _, row in table.rows()))


@dataclass(frozen=True)
class _LabelTable:
    table: Table
    path: str  # the column

    @classmethod
    def read(cls, file: Path, least_columns: int) -> "_LabelTable":
        def is_header(names: Sequence[str]) -> bool:
            return len(list(filter(None, names))) >= least_columns and bool(set(names) & set(PATHS))

        needs = "path, label; or filename, and a column of 0 or 1 for each class"
        known = (*PATHS, *LABELS, *CORNERS, *(name for names in BOX_COLUMNS for name in names))
        table = read_rows(file, known, is_header, needs if least_columns > 1 else "path")
        # Of several, the first, since a later one may be a class such as `image`.
        return cls(
            table,
            "path"
            if "path" in table.names
            else min(set(PATHS) & set(table.names), key=table.names.index),
        )

    def has(self, column: str) -> bool:
        return column in self.table.names

    def rows(self, *required: str) -> list[tuple[str, dict[str, str]]]:
        return list(self.table.filled([self.path, *required]))

    def is_text(self, column: str) -> bool:
        return any(read_flag(row[column]) is None for _, row in self.rows())

    def repeats_an_image(self) -> bool:
        return max(Counter(row[self.path] for _, row in self.rows()).values(), default=0) > 1

    def image(self, row: dict[str, str]) -> Path:
        folder = self.table.file.parent
        path = locate(folder, row[self.path])
        inner = path if path.exists() else locate(folder / "images", row[self.path])
        return inner if inner.exists() else path


def _tags(table: _LabelTable, note: Note, *, all_are_classes: bool = False) -> list[Row]:
    columns = _class_columns(table, note, all_are_classes)
    classes = tuple(name for column, name in columns.items() if column != UNLABELLED)
    labelled, unlabelled = list[Row](), []
    for where, row in table.rows():
        flags = {column: read_flag(row[column]) for column in columns}
        if wrong := [column for column, flag in flags.items() if flag is None]:
            raise DataError(
                f"{where} has {row[wrong[0]][:40]!r} for {columns[wrong[0]]!r}; write 0 or 1"
            )
        is_unlabelled = flags.pop(UNLABELLED, False)
        names = tuple(columns[column] for column, flag in flags.items() if flag)
        if is_unlabelled and not names:
            unlabelled.append(table.image(row))
        else:
            labelled.append((table.image(row), Tags(names, classes), _composed(row)))
    if unlabelled:
        note(f"left out, as marked {columns[UNLABELLED]}: {first_of(unlabelled)}")
    return labelled


def _class_columns(table: _LabelTable, note: Note, all_are_classes: bool) -> dict[str, str]:
    """Each with its class's name. A column of mostly 0s and 1s is one, slips and all."""
    file, rows = table.table.file, [row for _, row in table.rows()]
    columns, others = dict[str, str](), []
    for column, title in zip(table.table.names, table.table.titles, strict=True):
        if column in ("", table.path):
            continue
        cells = [row[column] for row in rows if row[column]]
        flags = sum(read_flag(cell) is not None for cell in cells)
        if 2 * flags > len(cells) or (all_are_classes and not _is_words(cells)):
            if class_key(title) in map(class_key, columns.values()):
                raise DataError(f"{file} has two columns named {title}; rename one")
            # An apostrophe keeps a spreadsheet from taking a name for a formula.
            columns[column] = normalize("NFC", re.sub(r"^'(?=\s*[=+@-])", "", title))
        else:
            others.append(title)
    if rows and not set(columns) - {UNLABELLED}:
        raise DataError(
            f"{file} needs a header line with the columns path, label; or filename, and a column "
            "of 0 or 1 for each class"
        )
    if others and rows:
        note(f"{file}: no class, as not a column of 0 or 1: {', '.join(map(repr, others))}")
    return columns


def _is_words(cells: Sequence[str]) -> bool:
    """A column of notes, such as people add."""
    return bool(cells) and not any(re.fullmatch(r"[-+\d.,]+", cell) for cell in cells)


def _boxes(table: _LabelTable, label: str, note: Note) -> list[Row]:
    """A row with neither a class nor a box is of an image without objects."""
    drawings, cells = dict[Path, Drawing](), dict[Path, dict[str, str]]()
    spellings = Spellings()
    for where, row in table.rows():
        if not (image := table.image(row)).is_file():
            raise DataError(f"{where} lists {row[table.path]!r}, which isn't in {image.parent}")
        sides = (_number(row.get(side) or "0", f"{where}, {side}") for side in ("width", "height"))
        drawing = Drawing(image, table.table.file, stated_size(*sides))
        if drawings.setdefault(image, drawing).size != drawing.size:
            raise DataError(f"{where} has another width or height than that image's first row")
        cells.setdefault(image, _composed(row))
        if any(_number(row.get(column) or "0", where) for column in ("rotation", "angle")):
            raise DataError(f"{where} has a rotation; export such boxes as polygons in COCO JSON")
        if row[label] or any(row[column] for column in CORNERS):
            if not row[label]:
                raise DataError(f"{where} has no {label}; fill it in or remove the line")
            left, top, right, bottom = (_number(row[c], f"{where}, {c}") for c in CORNERS)
            name = spellings.of(normalize("NFC", row[label]))
            drawings[image].boxes.append(PixelBox(where, name, (left, top, right, bottom)))
    boxed = as_shares(list(drawings.values()), tuple(sorted(spellings.names)), note)
    return [(image, boxes, cells[image]) for image, boxes in boxed]


def _number(cell: str, where: str) -> float:
    """1,024 may be a little over one, or over a thousand, so it stays refused."""
    return read_number(re.sub(r"^(-?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", cell), where)


def _composed(row: dict[str, str]) -> dict[str, str]:
    return {column: normalize("NFC", cell) for column, cell in row.items()}
