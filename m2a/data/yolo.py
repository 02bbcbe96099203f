"""Boxes in YOLO's text files: a line for each, of its class, centre and size as shares."""

import re
from collections.abc import Iterator
from pathlib import Path

from m2a.data.boxes import Box, Boxes, trimmed
from m2a.data.files import (
    SUFFIXES,
    Note,
    files_in,
    folders_in,
    has_suffix,
    name_of,
    note_some,
    parent,
    subfolders,
)
from m2a.data.mirrored import MirroredSet
from m2a.data.pixel_boxes import TAKEN_AS_UPRIGHT, UPRIGHT, read_header
from m2a.data.split_names import named_splits, split_in, split_named
from m2a.data.tables import read_number, read_text
from m2a.data.yolo_classes import MOST_CLASSES, Classes, find_classes, is_name_list
from m2a.data.yolo_shapes import read_shapes
from m2a.errors import DataError

EXAMPLE = "; a line is like 0 0.5 0.5 0.2 0.1"
CVAT_FOLDER = re.compile(r"obj_.+_data", re.IGNORECASE)


class YoloSet(MirroredSet):
    def read(self, note: Note) -> list[tuple[Path, Boxes]]:
        files = self.with_labels(self.pairs(_is_labels, "labels", note), ".txt", note)
        classes = self._classes()
        lines = [(path, *line) for path, f in files.items() if f for line in _read(f, classes)]
        numbers = {where: values for _, where, _, values in lines}
        shapes = read_shapes(numbers, classes.has_keypoints, note)
        highest = max((index for _, _, index, _ in lines), default=-1)
        names = classes.names or tuple(map(str, range(highest + 1)))
        found: dict[Path, list[Box]] = {path: [] for path in files}
        for path, where, index, _ in lines:
            found[path].append(Box(names[index], shapes[where], where=where))
        turned = [path for path in found if found[path] and read_header(path)[1] != UPRIGHT]
        note_some(turned, TAKEN_AS_UPRIGHT, note)
        return trimmed(found.items(), tuple(dict.fromkeys(names)), note)

    def _classes(self) -> Classes:
        """They may be named from here up to the data set's root, and no further."""
        folders = [self.labels, self.images]
        if self.images.name.lower() == "data":
            folders.append(parent(self.images))
        while _is_inner(name_of(folders[-1])):
            folders.append(parent(folders[-1]))
        return find_classes(folders)


def find_yolo(data: Path) -> YoloSet | None:
    if data.is_file():
        is_listing = has_suffix(data, ".txt") and split_named(data.stem)
        whole = find_yolo(data.parent) if is_listing else None
        return whole and YoloSet(whole.images, whole.labels, data)
    folders = folders_in(data)
    for images, labels in (folders.get("images"), folders.get("labels")), (data, _mirror_of(data)):
        if images and labels and any(map(_is_labels, labels.rglob("*"))):
            return YoloSet(images, labels)
    is_wrapped = list(folders) in (["images"], ["data"])  # the second is FiftyOne's
    only = _cvat_folders(data) or (list(folders.values()) if is_wrapped else [])
    for folder in [data, *only] if len(only) == 1 else [data]:
        if CVAT_FOLDER.fullmatch(folder.name) or _has_labels_beside_images(folder):
            return YoloSet(folder, folder)
    return None


def yolo_splits(root: Path) -> dict[str, Path]:
    """CVAT's folders, the folders in images/, or lists."""
    exported = named_splits((split_in(folder.name), folder) for folder in _cvat_folders(root))
    if exported or not (yolo := find_yolo(root)):
        return exported
    inner = named_splits((split_named(folder.name), folder) for folder in subfolders(yolo.images))
    splits = inner or named_splits((split_named(f.stem), f) for f in files_in(root, ".txt"))
    return {split: path for split, path in splits.items() if find_yolo(path)}


def _read(file: Path, classes: Classes) -> Iterator[tuple[str, int, list[float]]]:
    """Each line's place, its class, and its other numbers."""
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not (words := line.split("#")[0].split()):
            continue
        where = f"{file}, line {number}"
        index, *values = (read_number(word, where, EXAMPLE) for word in words)
        if index % 1 or not 0 <= index < MOST_CLASSES:
            raise DataError(f"{where} starts with {index:g}, which isn't a class's index")
        if classes.names and index >= len(classes.names):
            raise DataError(
                f"{where} has the class {index:g}, but {classes.file} names only 0 to "
                f"{len(classes.names) - 1}"
            )
        yield where, int(index), values


def _cvat_folders(root: Path) -> list[Path]:
    return [folder for folder in subfolders(root) if CVAT_FOLDER.fullmatch(folder.name)]


def _mirror_of(images: Path) -> Path | None:
    """labels/val for images/val, and val/labels for val/images."""
    for folder, split in (images, ""), (parent(images), name_of(images)):
        if name_of(folder).lower() == "images":
            labels = folders_in(parent(folder)).get("labels")
            return labels and labels / split
    return None


def _has_labels_beside_images(folder: Path) -> bool:
    """Captions lie beside images too, but don't start with two numbers."""
    stems = {path.stem for path in files_in(folder, *SUFFIXES)}
    texts = (path for path in files_in(folder, ".txt") if path.stem in stems and _is_labels(path))
    return any(re.match(rb"\W*\d[\d.]*\s+-?[\d.]", path.read_bytes()) for path in texts)


def _is_labels(path: Path) -> bool:
    return has_suffix(path, ".txt") and not is_name_list(path)


def _is_inner(name: str) -> bool:
    return bool(name.lower() == "images" or split_named(name) or CVAT_FOLDER.fullmatch(name))
