"""A stream's places on a picture, for the report and the video."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from matplotlib.font_manager import findfont
from PIL import Image, ImageDraw, ImageFont

from m2a.settings import Settings

LINE, ZONE, IGNORED, LIT = "#FFD400", "#00E5FF", "#B0B0B0", "#FFFFFF"
TRACKS = "#FF6E40", "#69F0AE", "#FF80AB", "#82B1FF", "#EEFF41", "#EA80FC", "#FFAB40", "#64FFDA"


class Pen:
    """Its lines and letters grow with the picture."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.draw, self.size = image, ImageDraw.Draw(image), np.array(image.size)
        self.unit = max(1, round(max(image.size) / 480))

    def path(self, points: Any, colour: str, weight: int = 1) -> None:
        self.draw.line(np.ravel(points).tolist(), colour, weight * self.unit, "curve")

    def text(self, corner: Any, text: str, colour: str) -> None:
        """It stays inside the picture."""
        patch = _patch(text, colour, 4 + 4 * self.unit)
        left, top = np.clip(corner, 0, (self.size - patch.size).clip(0)).astype(int).tolist()
        self.image.paste(patch, (left, top))

    def places(self, settings: Settings, lit: Any = ()) -> None:
        for polygon in settings.ignore:
            self.path(self.size * [*polygon, polygon[0]], IGNORED)
        for name, polygon in settings.zones.items():
            self.path(self.size * [*polygon, polygon[0]], *((LIT, 2) if name in lit else (ZONE, 1)))
            self.text(self.size * polygon[0], name, ZONE)
        for name, ends in settings.lines.items():
            first, last = self.size * ends
            self.path([first, last], *((LIT, 2) if name in lit else (LINE, 1)))
            along = (last - first) * (4 * self.unit / np.hypot(*(last - first)))
            inward, middle = along[::-1] * (-1, 1), (first + last) / 2
            self.draw.polygon(
                np.ravel([middle - along, middle + 2 * inward, middle + along]).tolist(), LINE
            )
            self.text(middle - 7 * along, name, LINE)


def track_colour(track: int) -> str:
    return TRACKS[track % len(TRACKS)]


@lru_cache(maxsize=1024)
def _patch(text: str, colour: str, size: int) -> Image.Image:
    font = _font(size)
    _, _, width, height = ImageDraw.Draw(Image.new("1", (0, 0))).textbbox((0, 0), text, font)
    patch = Image.new("RGB", (int(width) + size // 2, int(height) + size // 3), "#111111")
    ImageDraw.Draw(patch).text((size // 4, 0), text, colour, font)
    return patch


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(findfont("DejaVu Sans")), size)
