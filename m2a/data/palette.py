"""Colours for segmentation masks."""

import colorsys

from PIL import Image

GOLDEN_TURN = 0.381966  # keeps the hues of neighbouring classes far apart
PALETTE = [
    round(255 * channel)
    for index in range(256)
    for channel in colorsys.hls_to_rgb(
        (0.58 + index * GOLDEN_TURN) % 1, (0.65, 0.35, 0.5)[index % 3], 0.8
    )
]


def colourise(mask: Image.Image) -> Image.Image:
    """The same class indices, in a palette image that shows them."""
    mask = mask.copy()
    mask.putpalette(PALETTE)
    return mask
