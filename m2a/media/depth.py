"""From samples of more than 8 bits to 256 levels that keep the range in use.

A 16-bit file seldom says how many of its bits count. A camera may fill the low 10, 12 or 14, and a
thermal one a narrow band in the middle, so the range is read from the samples themselves.
"""

import sys
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

from m2a.media.hdr import Colours, Signal

FULL_SCALES = (1, 2**8, 2**10, 2**12, 2**14, 2**16)  # the first is for floats only
OUTLIERS = 0.001  # the share at either end that may be hot or dead pixels
SURVEY_SIDE = 400

# Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTE_MODES = {
    f"{layout};16{order}": f"{layout};16{other}"
    for layout in ("RGB", "RGBX", "RGBA")
    for order, other in OTHER_ORDER.items()
} | {"LA;16B": "RGBA"}  # whose second channel is then the grey's low byte
# libtiff hands over samples in the machine's order, and Pillow would swap these again.
NATIVE_MODES = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}

Box = tuple[int, int, int, int]


class DeepImage:
    """Grey of 16 or 32 bits, or 16-bit colour as two images: its high bytes and its low ones."""

    def __init__(self, image: Image.Image, low_bytes: Image.Image | None = None) -> None:
        self.parts = [image, low_bytes] if low_bytes else [image]

    def crop(self, box: Box) -> Image.Image:
        """A part of it, in 8 bits."""
        parts = [part.crop(box) for part in self.parts]
        band = Image.fromarray(self._levels(parts))
        if band.mode == "RGB" and parts[0].has_transparency_data:
            band.putalpha(parts[0].convert("RGBA").getchannel("A"))
        return band

    @cached_property
    def window(self) -> tuple[float, float]:
        """The sample that becomes black, and how far above it white is."""
        samples = _samples(*self._survey())
        return _window(samples[np.abs(samples) < 1e30], whole=self.parts[0].mode != "F")

    def _levels(self, parts: list[Image.Image]) -> NDArray[np.uint8]:
        black, width = self.window
        with np.errstate(over="ignore"):  # float files mark missing data with huge values
            levels = np.nan_to_num((_samples(*parts) - black) * (256 / width))
        return levels.clip(0, 255).astype(np.uint8)

    def _survey(self) -> list[Image.Image]:
        width, height = (min(side, SURVEY_SIDE) for side in self.parts[0].size)
        return [part.resize((width, height), Image.Resampling.NEAREST) for part in self.parts]


class WideImage(DeepImage):
    """Colour whose file says that it is HDR or BT.2020, and so what each sample means."""

    def __init__(self, image: Image.Image, low_bytes: Image.Image | None, colours: Colours) -> None:
        super().__init__(image, low_bytes)
        self._colours, self._peak = colours, colours.peak(_signal(self._survey()))

    def _levels(self, parts: list[Image.Image]) -> NDArray[np.uint8]:
        return self._colours.to_sdr(_signal(parts), self._peak)


def _signal(parts: list[Image.Image]) -> Signal:
    return _samples(parts[0], parts[-1]).astype(np.uint16)  # a lone byte is repeated


def _samples(image: Image.Image, low_bytes: Image.Image | None = None) -> NDArray[np.float32]:
    if low_bytes is None:
        return np.asarray(image).astype(np.float32)
    high, low = (np.asarray(part)[..., :3].astype(np.float32) for part in (image, low_bytes))
    return 256 * high + low


def _window(samples: NDArray[np.float32], *, whole: bool) -> tuple[float, float]:
    """It changes gradually with the samples, so that a camera's frames never jump in brightness."""
    if not samples.size or (whole and _is_widened(samples)):
        return 0, 2**16
    low, high = map(float, np.quantile(samples, [OUTLIERS, 1 - OUTLIERS], method="nearest"))
    zero, span = min(low, 0), high - low
    full = _full_scale(high - zero, FULL_SCALES[1:] if whole else FULL_SCALES)
    if span >= full / 4:
        return zero, full
    # A narrow band is stretched, but whole numbers no further than a level for each.
    stretched = float(np.interp(span, [0, full / 8, full / 4], [0, full / 8, full]))
    width = max(stretched, 256 if whole else full / 2**16)
    return low - (width - span) * (low - zero) / (full - span), width


def _is_widened(samples: NDArray[np.float32]) -> bool:
    """Whether these are 8-bit levels that were scaled up to 16 bits."""
    fits = samples.min() >= 0 and samples.max() < 2**16
    return bool(fits and not ((samples % 256).any() and (samples % 257).any()))


def _full_scale(brightest: float, scales: tuple[int, ...]) -> float:
    """The least scale that holds it. Each gives way to the next by one and a half times its own."""
    corners = np.ravel([(scale, 1.5 * scale) for scale in scales])[:-1]
    return max(float(np.interp(brightest, corners, np.repeat(scales, 2)[1:])), brightest)


def is_deep_colour(file: ImageFile.ImageFile) -> bool:
    return _raw_mode(file) in LOW_BYTE_MODES and not _has_deep_planes(file)


def check_planes(file: ImageFile.ImageFile) -> None:
    """Of 16-bit colour in separate planes, Pillow reads only high bytes, and only if compressed."""
    if _has_deep_planes(file) and (file.tile[0].codec_name == "raw" or _is_dim(file)):
        raise ValueError("its 16-bit colours are in separate planes; save them interleaved")


def _has_deep_planes(file: ImageFile.ImageFile) -> bool:
    tags: Any = getattr(file, "tag_v2", {})
    is_colour = file.mode in ("RGB", "RGBA")
    return is_colour and tags.get(PLANAR_CONFIGURATION) == 2 and tags[BITSPERSAMPLE][0] == 16


def _is_dim(image: Image.Image) -> bool:
    """Whether the high bytes leave the top two bits unused."""
    return bool(np.max(image.getextrema()[:3]) < 64)


def low_bytes(file: ImageFile.ImageFile) -> Image.Image:
    """Decode what Pillow drops of 16-bit colour, upright."""
    is_grey = _raw_mode(file).startswith("LA")
    _set_raw_mode(file, LOW_BYTE_MODES[_raw_mode(file)])
    ImageOps.exif_transpose(file, in_place=True)
    return file.getchannel(1).convert("RGB") if is_grey else file


def mend_byte_order(file: ImageFile.ImageFile) -> None:
    if _raw_mode(file) in NATIVE_MODES and file.tile[0].codec_name == "libtiff":
        _set_raw_mode(file, NATIVE_MODES[_raw_mode(file)])


def _raw_mode(file: ImageFile.ImageFile) -> str:
    """Pillow's name for the layout of the samples in a file that is not yet decoded."""
    arguments = file.tile[0].args if file.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _set_raw_mode(file: ImageFile.ImageFile, mode: str) -> None:
    file.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in file.tile
    ]
