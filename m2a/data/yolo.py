"""Boxes in YOLO's text files: a line for each, of its class, centre and size as shares."""

import math
from collections.abc import Iterator
from pathlib import Path

from m2a.data.box_layouts import YoloSet
from m2a.data.boxes import Box, Boxes, Corners, Trimmer
from m2a.data.files import Note, note_left_out
from m2a.data.orientation import UPRIGHT, note_taken_as_upright, read_header
from m2a.data.tables import read_text
from m2a.data.yolo_classes import MOST_CLASSES, Classes, find_classes
from m2a.errors import DataError

FARTHEST = 1.5  # a share beyond this is no slip of the hand


def read_yolo(data: YoloSet, note: Note) -> list[tuple[Path, Boxes]]:
    """An image without a label file has no objects."""
    classes, trimmer = find_classes(data.name_folders), Trimmer()
    files, strays = data.label_files()
    note_left_out(strays, "the labels of no image", note)
    if files and not any(files.values()):
        raise DataError(f"no image in {data.images} has a .txt of the same name in {data.labels}")
    if bare := [path for path, file in files.items() if not file]:
        more = f" and {len(bare) - 1:,} more" if len(bare) > 1 else ""
        note(f"taken to show no objects, as without a label file: {bare[0]}{more}")
    found = {path: list(_read(f, classes, trimmer)) if f else [] for path, f in files.items()}
    trimmer.report(note)
    turned = [path for path, boxes in found.items() if boxes and read_header(path)[1] != UPRIGHT]
    note_taken_as_upright(turned, note)
    highest = max((index for boxes in found.values() for index, _ in boxes), default=-1)
    names = classes.names or tuple(map(str, range(highest + 1)))
    distinct = tuple(dict.fromkeys(names))
    return [
        (path, Boxes(tuple(Box(names[index], corners) for index, corners in boxes), distinct))
        for path, boxes in found.items()
    ]


def _read(file: Path, classes: Classes, trimmer: Trimmer) -> Iterator[tuple[int, Corners]]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not (words := line.split("#")[0].split()):
            continue
        where = f"{file}, line {number}"
        index, *values = (_number(word, where) for word in words)
        corners = _corners(values[:4] if classes.has_keypoints else values, where)
        _check_class(index, classes, where)
        if trimmed := trimmer.trim(corners, where):
            yield int(index), trimmed


def _number(word: str, where: str) -> float:
    try:
        value = float(word)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DataError(
            f"{where} has {word[:40]!r}, which isn't a number; a line is like 0 0.5 0.5 0.2 0.1"
        )
    return value


def _check_class(index: float, classes: Classes, where: str) -> None:
    if index % 1 or not 0 <= index < MOST_CLASSES:
        raise DataError(f"{where} starts with {index:g}, which isn't a class's index")
    if classes.names and index >= len(classes.names):
        raise DataError(
            f"{where} has the class {index:g}, but {classes.file} names only 0 to "
            f"{len(classes.names) - 1}"
        )


def _corners(values: list[float], where: str) -> Corners:
    if len(values) == 5:
        values = values[:4]  # the fifth is a confidence, or a track's number
    if len(values) < 4 or len(values) % 2:
        raise DataError(
            f"{where} has {len(values)} numbers after the class; a box has 4, and a polygon has "
            "an x and a y for each corner"
        )
    if (farthest := max(values, key=abs)) > FARTHEST or farthest < -FARTHEST:
        raise DataError(
            f"{where} has {farthest:g}, which looks like pixels; divide by the image's width and "
            "height, since YOLO's values are shares from 0 to 1"
        )
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    if width < 0 or height < 0:
        raise DataError(f"{where} has a negative size; a box is its centre, width and height")
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
