"""Boxes that were drawn in pixels, as shares of the upright frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import ExifTags, Image

from m2a.data.boxes import Box, Boxes, trimmed
from m2a.data.files import Note, note_some
from m2a.errors import DataError
from m2a.media import QUARTER_TURNS

Size = tuple[float, float]
ROUNDING = 2  # pixels, by which a resized image may miss its old shape
UPRIGHT = 1
MIRRORED_ACROSS, MIRRORED_DOWN = (2, 3, 6, 7), (3, 4, 7, 8)  # after any swap of the axes
TAKEN_AS_UPRIGHT = (
    "turned by EXIF, with labels that don't say which way up they were drawn, so taken as drawn "
    "upright"
)


@dataclass(frozen=True)
class Drawing:
    """An image, and what was drawn on it."""

    image: Path
    file: Path
    size: Size | None  # as the file gives it
    boxes: list[Box] = field(default_factory=list)  # in pixels


def stated_size(width: float | None, height: float | None) -> Size | None:
    """Tools that couldn't open an image write a size of 0."""
    return (width, height) if width and height and width > 0 and height > 0 else None


def as_shares(
    drawings: Sequence[Drawing], classes: tuple[str, ...], note: Note, *, may_stretch: bool = False
) -> list[tuple[Path, Boxes]]:
    """An image of another size than stated was resized: with `may_stretch`, to any shape."""
    drawn = [box for drawing in drawings for box in drawing.boxes]
    if drawn and all(b.corners[2] - max(b.corners[0], 0) <= 1 >= max(b.corners[:2]) for b in drawn):
        raise DataError(
            f"{drawn[0].where} and all other boxes have no value over 1; they must be in pixels, "
            "not shares"
        )
    found, unsure, resized = [], [], []
    for drawing in drawings:
        found.append((drawing.image, boxes := list[Box]()))
        size, orientation = read_header(drawing.image)
        if not (drawing.boxes and (frame := drawing.size or size)):
            continue  # without a size the image can't be read, and `readable` will say so
        turn = _turn_needed(drawing, size, orientation)
        if turn is None:
            unsure.append(drawing.image)
        if size and (upright := frame[::-1] if turn in QUARTER_TURNS else frame) != size:
            if not may_stretch:
                _check_shape(drawing, upright, size)
            resized.append(drawing.image)
        boxes += [_upright_shares(box, frame, turn or UPRIGHT) for box in drawing.boxes]
    note_some(unsure, TAKEN_AS_UPRIGHT, note)
    note_some(resized, "of another size than labelled, so its boxes are scaled to fit", note)
    return trimmed(found, classes, note)


def read_header(path: Path) -> tuple[tuple[int, int] | None, int]:
    """The upright size and the EXIF orientation. A file that can't be read has no size."""
    try:
        with Image.open(path) as file:
            # A PNG's own method would decode all its pixels.
            orientation = Image.Image.getexif(file).get(ExifTags.Base.Orientation, UPRIGHT)
            # Pillow gives a TIFF's size upright already.
            swapped = orientation in QUARTER_TURNS and file.format != "TIFF"
            size = file.size[::-1] if swapped else file.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None, UPRIGHT
    return size, orientation if orientation in range(1, 9) else UPRIGHT


def _turn_needed(drawing: Drawing, size: Size | None, orientation: int) -> int | None:
    """The orientation that puts the boxes upright, or None if the sizes can't tell."""
    shapes = 0.0  # positive if both are wide or both are tall
    if size and drawing.size:
        shapes = (drawing.size[0] - drawing.size[1]) * (size[0] - size[1])
    if orientation in QUARTER_TURNS and shapes:
        return UPRIGHT if shapes > 0 else orientation
    if size and shapes < 0 and drawing.size == size[::-1]:
        raise _disagreement(drawing, size, "it was turned or lost its EXIF after labelling, so")
    return UPRIGHT if orientation == UPRIGHT else None


def _check_shape(drawing: Drawing, stated: Size, size: Size) -> None:
    if abs(stated[0] * size[1] - stated[1] * size[0]) > ROUNDING * max(*stated, *size):
        advice = "if the boxes fit the image as it is, correct the size there, and otherwise"
        raise _disagreement(drawing, size, advice)


def _disagreement(drawing: Drawing, size: Size, advice: str) -> DataError:
    width, height = drawing.size or size
    return DataError(
        f"{drawing.file} gives the size of {drawing.image.name!r} as {width:g}×{height:g}, but it "
        f"is {size[0]}×{size[1]}; {advice} export both again"
    )


def _upright_shares(box: Box, frame: Size, orientation: int) -> Box:
    (left, top, right, bottom), (width, height) = box.corners, frame
    if not (left <= right < math.inf and top <= bottom < math.inf) or left > width or top > height:
        raise DataError(
            f"{box.where} has the bbox from ({left:g}, {top:g}) to ({right:g}, {bottom:g}), which "
            f"isn't from top left to bottom right in its {width:g}×{height:g} image"
        )
    left, top, right, bottom = left / width, top / height, right / width, bottom / height
    if orientation in QUARTER_TURNS:
        left, top, right, bottom = top, left, bottom, right
    if orientation in MIRRORED_ACROSS:
        left, right = 1 - right, 1 - left
    if orientation in MIRRORED_DOWN:
        top, bottom = 1 - bottom, 1 - top
    return replace(box, corners=(left, top, right, bottom))
