"""Boxes in Pascal VOC's XML: a file for each image, with corners in pixels."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, ParseError, parse

from m2a.data.boxes import CORNERS, Box, Boxes, Corners, from_centre, turned
from m2a.data.files import Note
from m2a.data.labels import Spellings
from m2a.data.pixel_boxes import Drawing, as_shares, stated_size
from m2a.data.tables import read_flag, read_number
from m2a.errors import DataError


def read_boxes(files: dict[Path, Path | None], note: Note) -> list[tuple[Path, Boxes]]:
    spellings = Spellings()
    read = [
        _read(image, file, spellings) if file else (Drawing(image, image, None), (0, 0))
        for image, file in files.items()
    ]
    # No file says where it counts from, but one that has a 0 can't count from 1.
    if not any(0 in box.corners[:2] for drawing, _ in read for box in drawing.boxes):
        for drawing, shift in read:
            drawing.boxes[:] = [_shifted(box, *shift) for box in drawing.boxes]
    return as_shares([drawing for drawing, _ in read], tuple(sorted(spellings.values())), note)


def named_image(file: Path) -> str:
    return PureWindowsPath(_text(_parse(file), "filename")).name


def _read(image: Path, file: Path, spellings: Spellings) -> tuple[Drawing, tuple[int, int]]:
    """The boxes as written, and what to take from their near and far corners to count from 0."""
    root, boxes = _parse(file), []
    if root.tag != "annotation":
        raise DataError(f"{file} is XML of <{root.tag}>, where Pascal VOC has <annotation>")
    for number, element in enumerate(root.iter("object"), 1):
        where = f"{file}, object {number}"
        if not (name := _text(element, "name")):
            raise DataError(f"{where} has no <name>")
        # As in Pascal's own scoring, a difficult object counts neither as found nor as missed.
        difficult = read_flag(_text(element, "difficult") or "0")
        if difficult is None:
            raise DataError(f"{where} has a <difficult> that isn't 0 or 1")
        boxes += [Box(spellings.of(name), c, difficult, where) for c in _corners(element, where)]
    sides = (_text(root, f"size/{side}") or "0" for side in ("width", "height"))
    size = stated_size(*(read_number(side, f"{file}, <size>") for side in sides))
    return Drawing(image, file, size, boxes), _shift(root, boxes)


def _shift(root: Element, boxes: list[Box]) -> tuple[int, int]:
    """Pascal numbers pixels from 1, and a box includes its last one."""
    if "roboflow" in _text(root, "source/database").lower():
        return 1, 1  # it adds 1 to all four
    is_cvat = _text(root, "source/annotation") == _text(root, "source/image") == "Unknown"
    is_between_pixels = any(value % 1 for box in boxes for value in box.corners)
    is_turned = root.find("object/robndbox") is not None
    has_attributes = root.find("object/attributes/attribute") is not None
    return (0, 0) if is_cvat or has_attributes or is_between_pixels or is_turned else (1, 0)


def _shifted(box: Box, near: int, far: int) -> Box:
    left, top, right, bottom = box.corners
    if right <= left or bottom <= top:  # a stray click mustn't gain an area
        return box
    return replace(box, corners=(left - near, top - near, right - far, bottom - far))


def _corners(element: Element, where: str) -> Iterator[Corners]:
    """An object's own boxes, and not those of its parts."""
    if (box := element.find("robndbox")) is not None:  # roLabelImg's
        *shape, angle = (_value(box, tag, where) for tag in ("cx", "cy", "w", "h", "angle"))
        yield turned(from_centre(shape), angle)
        return
    if not (boxes := element.findall("bndbox")):
        raise DataError(f"{where} has no <bndbox>; export its polygons as COCO JSON")
    attributes = {_text(a, "name"): _text(a, "value") for a in element.iter("attribute")}
    degrees = read_number(attributes.get("rotation") or "0", f"{where}, rotation")  # CVAT's
    for box in boxes:
        for holder, tag in ((h, t) for h in (element, box) for t in ("rotation", "angle")):
            if _text(holder, tag) and _value(holder, tag, where):
                raise DataError(
                    f"{where} has a rotation in <{tag}>, whose unit and pivot differ from tool to "
                    "tool; export such boxes as polygons"
                )
        left, top, right, bottom = (_value(box, tag, where) for tag in CORNERS)
        corners = left, top, right, bottom
        is_in_order = left <= right and top <= bottom  # or else it is refused later
        yield turned(corners, math.radians(degrees)) if degrees and is_in_order else corners


def _parse(file: Path) -> Element:
    try:
        root = parse(file).getroot()  # it follows no external entity, and limits the others' growth
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(f"{file} is damaged ({error}); save it as XML in UTF-8") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()  # without its namespace
    return root


def _text(element: Element, path: str) -> str:
    return " ".join((element.findtext(path) or "").split())


def _value(element: Element, tag: str, where: str) -> float:
    return read_number(_text(element, tag), f"{where}, <{tag}>")
