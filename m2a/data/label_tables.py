"""Labels in a CSV: a class for each image, a 0 or 1 for each class, or a box in each row."""

import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from m2a.data.boxes import CORNERS, Box, Boxes
from m2a.data.files import SUFFIXES, Note, files_in, folders_in, locate, note_some
from m2a.data.labels import Spellings, class_key
from m2a.data.pixel_boxes import Drawing, as_shares, stated_size
from m2a.data.tables import Table, read_flag, read_number, read_rows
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

TAGS_OR_LABEL = "path, label; or filename, and a column of 0 or 1 for each class"

Row = tuple[Path, str | Tags | Boxes, dict[str, str]]  # with its cells, by column


def find_table(data: Path) -> Path | None:
    """The CSV that labels a folder: Roboflow's, or the only one of a folder without classes."""
    if data.is_file():
        return data
    tables = files_in(data, ".csv", ".tsv")
    exported = [table for table in tables if table.name.lower() in (CLASSES_FILE, BOXES_FILE)]
    if exported or len(tables) != 1:
        return next(iter(exported), None)
    folders = list(folders_in(data))
    is_flat = folders == ["images"] if folders else files_in(data, *SUFFIXES)
    return tables[0] if is_flat else None


def read_labels(file: Path, note: Note) -> list[Row]:
    """In the file's order."""
    table, path, images = _read(file, least_columns=2)
    label = next((column for column in LABELS if column in table.names), None)
    is_text = label and any(read_flag(row[label]) is None for row in table.rows.values())
    if file.name.lower() == CLASSES_FILE and not is_text:
        return _tags(table, path, images, note)
    # A list of crops may say where each was cut from.
    is_plain, names = (path, label) == ("path", "label"), set(table.names)
    repeats_an_image = len(set(images.values())) < len(images)
    if label and names.issuperset(CORNERS) and (not is_plain or repeats_an_image):
        return _boxes(table, label, images, note)
    if not is_plain and any(map(names.issuperset, BOX_COLUMNS)):
        raise DataError(
            f"{file} seems to hold boxes, which need the columns filename, class, "
            f"{', '.join(CORNERS)}"
        )
    if not label:
        return _tags(table, path, images, note)
    table.require(label)
    spellings = Spellings()
    return [(images[where], spellings.of(row[label]), row) for where, row in table.rows.items()]


def listed_in_table(file: Path) -> list[Path]:
    *_, images = _read(file, least_columns=1)
    return list(dict.fromkeys(images.values()))


def _read(file: Path, least_columns: int) -> tuple[Table, str, dict[str, Path]]:
    """The table, its column of paths, and each row's image."""

    def is_header(names: Sequence[str]) -> bool:
        return len(list(filter(None, names))) >= least_columns and bool(set(names) & set(PATHS))

    def image(listed: str) -> Path:
        places = (locate(file.parent / folder, listed) for folder in ("", "images"))
        return next(filter(Path.exists, places), locate(file.parent, listed))

    known = (*PATHS, *LABELS, *CORNERS, *(name for names in BOX_COLUMNS for name in names))
    table = read_rows(file, known, is_header, TAGS_OR_LABEL if least_columns > 1 else "path")
    # Of several, the first, since a later one may be a class such as `image`.
    path = "path" if "path" in table.names else next(n for n in table.names if n in PATHS)
    table.require(path)
    return table, path, {where: image(row[path]) for where, row in table.rows.items()}


def _tags(table: Table, path: str, images: dict[str, Path], note: Note) -> list[Row]:
    columns = _class_columns(table, path, note)
    classes = tuple(name for column, name in columns.items() if column != UNLABELLED)
    labelled, unlabelled = list[Row](), []
    for where, row in table.rows.items():
        flags = {column: read_flag(row[column]) for column in columns}
        if wrong := [column for column, flag in flags.items() if flag is None]:
            raise DataError(
                f"{where} has {row[wrong[0]][:40]!r} for {columns[wrong[0]]!r}; write 0 or 1"
            )
        is_unlabelled = flags.pop(UNLABELLED, False)
        names = tuple(columns[column] for column, flag in flags.items() if flag)
        if is_unlabelled and not names:
            unlabelled.append(images[where])
        else:
            labelled.append((images[where], Tags(names, classes), row))
    note_some(unlabelled, f"left out, as marked {columns.get(UNLABELLED)}", note)
    return labelled


def _class_columns(table: Table, path: str, note: Note) -> dict[str, str]:
    """Each with its class's name. A column of mostly 0s and 1s is one, slips and all."""
    file, rows = table.file, table.rows.values()
    columns, others = dict[str, str](), []
    for column, title in zip(table.names, table.titles, strict=True):
        if not title or column == path:
            continue
        cells = [row[column] for row in rows if row[column]]
        flags = sum(read_flag(cell) is not None for cell in cells)
        if 2 * flags > len(cells) or (file.name.lower() == CLASSES_FILE and not _is_words(cells)):
            if class_key(title) in map(class_key, columns.values()):
                raise DataError(f"{file} has two columns named {title}; rename one")
            # An apostrophe keeps a spreadsheet from taking a name for a formula.
            columns[column] = normalize("NFC", re.sub(r"^'(?=\s*[=+@-])", "", title))
        else:
            others.append(title)
    if rows and not set(columns) - {UNLABELLED}:
        raise DataError(f"{file} needs a header line with the columns {TAGS_OR_LABEL}")
    if others and rows:
        note(f"{file}: no class, as not a column of 0 or 1: {', '.join(map(repr, others))}")
    return columns


def _is_words(cells: Sequence[str]) -> bool:
    """A column of notes, such as people add."""
    return bool(cells) and not any(re.fullmatch(r"[-+\d.,]+", cell) for cell in cells)


def _boxes(table: Table, label: str, images: dict[str, Path], note: Note) -> list[Row]:
    """A row with neither a class nor a box is of an image without objects."""
    drawings, cells = dict[Path, Drawing](), dict[Path, dict[str, str]]()
    spellings = Spellings()
    for where, row in table.rows.items():
        if not (image := images[where]).is_file():
            raise DataError(f"{where} lists {image.name!r}, which isn't in {image.parent}")
        sides = (_number(row.get(side) or "0", f"{where}, {side}") for side in ("width", "height"))
        drawing = Drawing(image, table.file, stated_size(*sides))
        if drawings.setdefault(image, drawing).size != drawing.size:
            raise DataError(f"{where} has another width or height than that image's first row")
        cells.setdefault(image, row)
        if any(_number(row.get(column) or "0", where) for column in ("rotation", "angle")):
            raise DataError(f"{where} has a rotation; export such boxes as polygons in COCO JSON")
        if row[label] or any(row[column] for column in CORNERS):
            if not row[label]:
                raise DataError(f"{where} has no {label}; fill it in or remove the line")
            left, top, right, bottom = (_number(row[c], f"{where}, {c}") for c in CORNERS)
            box = Box(spellings.of(row[label]), (left, top, right, bottom), where=where)
            drawings[image].boxes.append(box)
    boxed = as_shares(list(drawings.values()), tuple(sorted(spellings.values())), note)
    return [(image, boxes, cells[image]) for image, boxes in boxed]


def _number(cell: str, where: str) -> float:
    """1,024 may be a little over one, or over a thousand, so it stays refused."""
    return read_number(re.sub(r"^(-?\d+),(\d{1,2}|\d{4,})$", r"\1.\2", cell), where)
