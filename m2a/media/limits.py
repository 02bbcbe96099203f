"""What a header tells of an image's cost, before any of it is decoded."""

import math
import re
from io import BytesIO

from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from m2a.errors import ImageError, ImageTooLargeError
from m2a.media import depth, jpeg
from m2a.media.formats import FORMATS, explained, unidentified
from m2a.media.roi import Roi

MAX_PIXELS = 64_000_000
MAX_SIDE = 65_535  # JPEG's own limit. Each row costs memory, however few pixels it has

# Peak bytes for each pixel: 8 for the decoded image and its upright or RGB copy, and the rest for
# the decoder's own buffers. Each covers its format's costliest mode.
PEAK_BYTES = {"JPEG": 8, "MPO": 8, "PNG": 8, "GIF": 8, "BMP": 8, "TIFF": 8, "WEBP": 22, "AVIF": 28}
LOW_BYTES = 4  # more for each pixel of 16-bit colour, which is decoded twice
TIFF_BLOCK_BYTES = 12  # for each pixel of the strip or tile that libtiff holds
FIXED_BYTES = 32 << 20  # the decoders' code and tables, and one band of a conversion

# Before version 13, Pillow fills two canvases of any size just to open a PNG with this chunk.
PNG_ANIMATION = re.compile(rb"\x00\x00\x00\x08acTL.{12}", re.DOTALL)


def open_within_limits(
    content: bytes, name: str, max_pixels: int, least_side: int | None, roi: Roi | None = None
) -> tuple[ImageFile.ImageFile, tuple[int, int]]:
    """A file that is not yet decoded, and its full size."""
    if content.startswith(b"\x89PNG"):
        content = PNG_ANIMATION.sub(b"", content)
    try:
        file = Image.open(BytesIO(content), "r", FORMATS)
    except UnidentifiedImageError:
        raise unidentified(content, name) from None
    size = file.size
    if file.width * file.height > max_pixels:
        raise Image.DecompressionBombError
    check_sides(file, name)
    if _block_pixels(file) > max(max_pixels, 1024 * 1024):  # a tile may exceed its image
        raise ImageTooLargeError(f"{name} has tiles of over {max_pixels:,} pixels; use smaller")
    if jpeg.has_several_scans(file, content) and len(jpeg.scans(content)) > jpeg.MAX_SCANS:
        raise ImageTooLargeError(f"{name} has over {jpeg.MAX_SCANS} scans; save it again")
    if least_side:
        left, top, right, bottom = roi or (0, 0, 1, 1)
        # By the region's narrower share, which holds whichever way up the file is stored.
        side = math.ceil(min(least_side / min(right - left, bottom - top), MAX_SIDE))
        file.draft(None, (side, side))
    return file, size


def check_sides(image: Image.Image, name: str) -> None:
    if not min(image.size):
        raise ImageError(f"{name} has no pixels")
    if max(image.size) > MAX_SIDE:
        raise ImageTooLargeError(f"{name} has a side of over {MAX_SIDE:,} pixels; scale it down")


def decoding_bytes(
    source: bytes | Image.Image,
    name: str = "the image",
    *,
    max_pixels: int = MAX_PIXELS,
    least_side: int | None = None,
    roi: Roi | None = None,
) -> int:
    """The most memory that `read_image` and then `Preprocessing.frame` take, going by the header.

    It raises what `read_image` would for a fault that the header shows.
    """
    with explained(name, max_pixels):
        if isinstance(source, Image.Image):
            check_sides(source, name)
            image, decoding = source, 12 * source.width * source.height
        else:
            file, (width, height) = open_within_limits(source, name, max_pixels, least_side, roi)
            image = file
            each = PEAK_BYTES[str(image.format)] + LOW_BYTES * depth.is_deep_colour(image)
            decoding = each * image.width * image.height + 2 * len(source)
            decoding += TIFF_BLOCK_BYTES * _block_pixels(image)
            if jpeg.has_several_scans(file, source):
                # libjpeg then keeps every coefficient, at whatever size it decodes.
                decoding += 2 * len(image.getbands()) * (width + 32) * (height + 32)
    return FIXED_BYTES + decoding + _resizing_bytes(max(image.size), least_side or 1024)


def _block_pixels(file: Image.Image) -> int:
    """The size of a TIFF's strips or tiles."""
    if not isinstance(file, TiffImageFile):
        return 0
    tags = file.tag_v2
    rows = min(tags.get(Tag.RowsPerStrip) or tags[Tag.ImageLength], tags[Tag.ImageLength])
    return int(tags.get(Tag.TileWidth, tags[Tag.ImageWidth])) * int(tags.get(Tag.TileLength, rows))


def most_decoding_bytes(max_pixels: int, file_bytes: int) -> int:
    """The most that `decoding_bytes` gives for a file within these limits, for a usual model."""
    each = max(*PEAK_BYTES.values(), PEAK_BYTES["TIFF"] + LOW_BYTES + TIFF_BLOCK_BYTES)
    return FIXED_BYTES + each * max_pixels + 2 * file_bytes + _resizing_bytes(MAX_SIDE, 1024)


def _resizing_bytes(longest: int, side: int) -> int:
    return (2 * side + 256) * longest + 4 * side**2
