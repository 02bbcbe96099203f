"""Photographs that are stored on their side, and the boxes that were drawn on them."""

from pathlib import Path

from PIL import ExifTags, Image

from m2a.data.boxes import Corners
from m2a.media import QUARTER_TURNS

UPRIGHT = 1
MIRRORED_ACROSS, MIRRORED_DOWN = (2, 3, 6, 7), (3, 4, 7, 8)  # after any swap of the axes
TAKEN_AS_UPRIGHT = (
    "turned by EXIF, with labels that don't say which way up they were drawn, so taken as drawn "
    "upright"
)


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


def turn_upright(corners: Corners, orientation: int) -> Corners:
    """From shares of the stored pixels to shares of the upright frame."""
    left, top, right, bottom = corners
    if orientation in QUARTER_TURNS:
        left, top, right, bottom = top, left, bottom, right
    if orientation in MIRRORED_ACROSS:
        left, right = 1 - right, 1 - left
    if orientation in MIRRORED_DOWN:
        top, bottom = 1 - bottom, 1 - top
    return left, top, right, bottom
