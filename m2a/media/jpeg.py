"""A JPEG's scans, and reading one that lacks its end marker, as some cameras send them."""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from PIL import ImageFile

FORMATS = ("JPEG", "MPO")  # Pillow's name for a JPEG that has further pictures attached
START, END = b"\xff\xd8", b"\xff\xd9"
SCAN_HEADER = re.compile(
    rb"\xff\xda\x00(?=(\x08\x01.{5}|\x0a\x02.{7}|\x0c\x03.{9}|\x0e\x04.{11}))", re.DOTALL
)
MAX_SCANS = 100  # each is a pass over the whole image; encoders write about ten
COEFFICIENTS = 64
# Each is longer than the decoder reads ahead, and they decode to different pixels.
FILLERS = (b"\x00" * 16, b"\xaa" * 16, b"\xfe" * 16)
# If a scan was cut where it restarts, libjpeg goes on after at least one of these markers.
RESTARTS = (b"\xff\xd0", b"\xff\xd3", b"\xff\xd6")


class Scan(NamedTuple):
    channels: bytes
    coefficients: range
    has_last_bit: bool


def scans(content: bytes) -> list[Scan]:
    """A thumbnail's scans are among them. The list stops just past the limit."""
    headers = (found[1] for found in islice(SCAN_HEADER.finditer(content), MAX_SCANS + 1))
    return [Scan(h[2:-3:2], range(h[-3], h[-2] + 1), not h[-1] & 0x0F) for h in headers]


def has_several_scans(file: ImageFile.ImageFile, content: bytes) -> bool:
    """libjpeg goes by the first scan's header, and Pillow has usually read just past that."""
    if file.format not in FORMATS:
        return False
    channels, end = len(file.getbands()), file.fp.tell() if file.fp else 0
    if scans(first := content[content.rfind(b"\xff\xda", 0, end) : end]):
        content = first  # which spares a search through all its pixels
    return "progressive" in file.info or any(len(s.channels) < channels for s in scans(content))


def load_unended(
    content: bytes, opened: Callable[[bytes], ImageFile.ImageFile]
) -> ImageFile.ImageFile:
    """Decode a JPEG that stops without its marker, provided that no pixel's data is missing.

    libjpeg would take any cut file that is given a marker, and paint the rest grey. So this adds
    filler instead: the file is whole if its pixels are the same whatever the filler.
    """
    file, endings = opened(content), list(FILLERS)
    if has_several_scans(file, content):
        if not _has_every_scan(file, content):
            raise OSError("it is truncated")
        # Nothing of such a file is decoded before its end marker.
        endings = [f + restart + f + END for f, restart in zip(FILLERS, RESTARTS, strict=True)]
    content, histograms = content.rstrip(b"\xff"), set()
    for ending in endings:
        file = opened(content + ending)
        file.load()
        histograms.add(tuple(file.histogram()))
    if len(histograms) > 1:
        raise OSError("it is truncated")
    return file


def _has_every_scan(file: ImageFile.ImageFile, content: bytes) -> bool:
    assert file.fp is not None
    first_header = content.rindex(b"\xff\xda", 0, file.fp.tell())  # Pillow has read just past it
    finished = {
        (channel, coefficient)
        for scan in scans(content[first_header:])
        for channel in scan.channels
        for coefficient in scan.coefficients
        if scan.has_last_bit
    }
    return len(finished) == COEFFICIENTS * len(file.getbands())
