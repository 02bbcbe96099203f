"""Boxes in YOLO's text files: a line for each, of its class, centre and size as shares."""

from collections.abc import Iterator
from pathlib import Path

from m2a.data.box_layouts import YoloSet
from m2a.data.boxes import Box, Boxes, Corners, Trimmer
from m2a.data.files import Note, first_of, note_left_out, read_number
from m2a.data.orientation import UPRIGHT, note_taken_as_upright, read_header
from m2a.data.tables import read_text
from m2a.data.yolo_classes import MOST_CLASSES, Classes, find_classes
from m2a.data.yolo_shapes import Line, read_shapes
from m2a.errors import DataError

EXAMPLE = "; a line is like 0 0.5 0.5 0.2 0.1"


def read_yolo(data: YoloSet, note: Note) -> list[tuple[Path, Boxes]]:
    """An image without a label file has no objects."""
    classes, trimmer = find_classes(data.name_folders), Trimmer()
    files, strays = data.label_files()
    note_left_out(strays, "the labels of no image", note)
    if files and not any(files.values()):
        raise DataError(f"no image in {data.images} has a .txt of the same name in {data.labels}")
    if bare := [path for path, file in files.items() if not file]:
        note(f"taken to show no objects, as without a label file: {first_of(bare)}")
    lines = [(path, *line) for path, f in files.items() if f for line in _read(f, classes)]
    shapes = read_shapes([line for _, _, line in lines], classes.has_keypoints, note)
    found: dict[Path, list[tuple[int, Corners]]] = {path: [] for path in files}
    for (path, index, line), corners in zip(lines, shapes, strict=True):
        if trimmed := trimmer.trim(corners, line.where):
            found[path].append((index, trimmed))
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


def _read(file: Path, classes: Classes) -> Iterator[tuple[int, Line]]:
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not (words := line.split("#")[0].split()):
            continue
        where = f"{file}, line {number}"
        index, *values = (read_number(word, where, EXAMPLE) for word in words)
        _check_class(index, classes, where)
        yield int(index), Line(where, values)


def _check_class(index: float, classes: Classes, where: str) -> None:
    if index % 1 or not 0 <= index < MOST_CLASSES:
        raise DataError(f"{where} starts with {index:g}, which isn't a class's index")
    if classes.names and index >= len(classes.names):
        raise DataError(
            f"{where} has the class {index:g}, but {classes.file} names only 0 to "
            f"{len(classes.names) - 1}"
        )
