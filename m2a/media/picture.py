"""What one frame shows of its camera's health. It takes no model, and a fraction of a millisecond.

Edges are measured by their peaks, tile by tile. Fog or a defocused lens weakens every edge, while
something that enters or leaves the view changes only its own tiles. The top and bottom rows of
tiles are passed over, since cameras write the time there.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

CELLS = 32  # along each side of the thumbnail
TILES = 8
EDGES_SHAPE = (2, (TILES - 2) * TILES)  # coarse and fine, by tile
LAYOUT_SIZE = 2 * CELLS * (CELLS - 2)
BRIGHTEST = 0.995  # the quantile that stands for it, since a sensor has hot pixels
DARK_LEVEL = 32  # of 255, like all levels here
FLAT_LEVELS = 0.2
FLAT_IN_NOISE = 1.5  # times the noise that is left in a tile
FLAT_IN_SHADING = 0.1
GREY_LEVELS = 0.25
PIXELS_AT_ONCE = 1 << 17  # so that memory doesn't follow the batch


class Picture(NamedTuple):
    cells: np.ndarray  # a grey thumbnail
    edges: np.ndarray  # each tile's strongest, coarse and fine
    layout: np.ndarray  # where its edges are, as a unit vector that neither light nor fog changes
    light: float
    black_level: float  # haze lifts it
    noise: float  # its standard deviation in brightness
    is_dark: bool  # nothing is lit; a street at night has lamps, and isn't dark
    is_flat: bool  # nothing but a smooth shading and noise, as behind a cover
    is_grey: bool  # as under infrared light

    @property
    def shows_nothing(self) -> bool:
        return self.is_dark or self.is_flat


def pictures_of(pixels: np.ndarray) -> list[Picture]:
    """Of uint8 (frames, 3, height, width). Many small frames take little longer than one."""
    at_once = max(PIXELS_AT_ONCE // max(math.prod(pixels.shape[2:]), CELLS**2), 1)
    parts = (pixels[start : start + at_once] for start in range(0, len(pixels), at_once))
    return [picture for part in parts for picture in _measured(part)]


def _measured(pixels: np.ndarray) -> list[Picture]:
    count, _, height, width = pixels.shape
    sums = pixels[:, 0].astype(np.int16)
    sums += pixels[:, 1]
    sums += pixels[:, 2]
    if min(height, width) < CELLS:
        sums = sums.repeat(CELLS, 1).repeat(CELLS, 2)
    middle = pixels[:, :, height // TILES : height - height // TILES]
    sample = middle[..., :: height // CELLS or 1, :: width // CELLS or 1].astype(np.int16)
    sample = sample.reshape(count, 3, -1)

    cells, noise = _cells(sums), _noise(sums)
    edges = np.empty((count, 2, TILES - 2, TILES), np.float32)
    edges[:, 0], edges[:, 1] = _peaks(cells, 2), _peaks(sums, 1) / np.float32(3)
    tints = np.abs(sample[:, ::2] - sample[:, 1:2]).sum((1, 2))
    arrays = cells, edges.reshape(count, *EDGES_SHAPE), _layouts(cells)
    numbers = (
        cells.sum((1, 2)) / CELLS**2,
        sample.min((1, 2)).astype(float),
        noise,
        _are_dark(sample, noise),
        _are_flat(cells, noise * TILES / math.sqrt(height * width)),
        tints < GREY_LEVELS * 2 * sample.shape[2],
    )
    own = (map(np.copy, each) if count > 1 else each for each in arrays)  # a view keeps them all
    return list(map(Picture, *own, *(each.tolist() for each in numbers)))


def _cells(sums: np.ndarray) -> np.ndarray:
    """A matrix product would wake threads that then spin beside the model."""
    rows, is_longer, columns, sizes = _grid(*sums.shape[1:])
    bands = sums.take(rows[:, :-1], 1).sum(2, np.int32)
    if is_longer is not None:
        bands += sums.take(rows[:, -1], 1) * is_longer
    cells: np.ndarray = (np.add.reduceat(bands, columns, 2) / sizes).astype(np.float32)
    return cells


@lru_cache(maxsize=16)
def _grid(height: int, width: int) -> tuple[np.ndarray, np.ndarray | None, np.ndarray, np.ndarray]:
    """Each band's rows, whether the last of those is its own, the first columns, and the sizes."""
    tops, lefts = (-(-side * np.arange(CELLS + 1) // CELLS) for side in (height, width))
    rows = (tops[:-1, None] + np.arange(height // CELLS + 1)).clip(max=height - 1)
    is_longer = np.diff(tops)[:, None] > height // CELLS if height % CELLS else None
    return rows, is_longer, lefts[:-1], 3.0 * np.outer(np.diff(tops), np.diff(lefts))


def _noise(sums: np.ndarray) -> np.ndarray:
    """From the median step between neighbours."""
    lines = sums[:, :: max(sums.shape[1] // 8, 1)]
    steps = np.abs(_bends(lines[..., :-2], lines[..., 1:-1], lines[..., 2:])).reshape(len(sums), -1)
    steps.partition(middle := steps.shape[1] // 2)
    noise: np.ndarray = steps[:, middle] / (3 * 0.6745 * 6**0.5)
    return noise


def _are_dark(sample: np.ndarray, noise: np.ndarray) -> np.ndarray:
    sums, count = sample.sum(1, np.int16), sample.shape[2]
    margins = 3 * noise * (sums.sum(1) < 3 * DARK_LEVEL * count)
    sums.partition(brightest := int(BRIGHTEST * count))
    dark: np.ndarray = sums[:, brightest] < 3 * (DARK_LEVEL + margins)
    return dark


def _are_flat(cells: np.ndarray, noise_in_a_tile: np.ndarray) -> np.ndarray:
    side, count = CELLS // TILES, EDGES_SHAPE[1]
    bands = cells[:, side:-side].reshape(len(cells), TILES - 2, side, CELLS).sum(2)
    tiles = bands.reshape(len(cells), count, side).sum(2, float) / side**2
    # By `einsum`, whose result for a frame doesn't depend on how many there are.
    squares = np.einsum("nt,ts->ns", tiles, _shadings()) ** 2
    spread = np.einsum("nt,nt->n", tiles, tiles) - squares[:, 0]
    rest = spread - squares[:, 1:].sum(1)
    usual = count * np.maximum(FLAT_LEVELS, FLAT_IN_NOISE * noise_in_a_tile) ** 2
    flat: np.ndarray = rest < np.maximum(usual, FLAT_IN_SHADING**2 * spread)
    return flat


def _layouts(cells: np.ndarray) -> np.ndarray:
    down = _bends(cells[:, :-2], cells[:, 1:-1], cells[:, 2:])
    across = _bends(cells[..., :-2], cells[..., 1:-1], cells[..., 2:])
    bends = np.concatenate([each.reshape(len(cells), -1) for each in (down, across)], 1)
    units: np.ndarray = bends / np.maximum(np.sqrt(np.vecdot(bends, bends)), 1e-3)[:, None]
    return units


def _peaks(planes: np.ndarray, step: int) -> np.ndarray:
    """Of the second difference, which is a sharp edge's height and is blind to smooth shading.

    The planes are taken as long lines, since NumPy is slow to begin each short one.
    """
    count, height, width = planes.shape
    high, wide = height // TILES, width // TILES
    start, end, line = high * width, (TILES - 1) * high * width, planes.reshape(count, -1)

    def bends(gap: int) -> np.ndarray:
        return abs(_bends(*(line[:, start + by : end + by] for by in (-gap, 0, gap))))

    bands = np.maximum(bends(step), bends(step * width)).reshape(count, -1, high, width).max(2)
    bands[..., :step] = bands[..., -step:] = 0
    peaks: np.ndarray = bands[..., : wide * TILES].reshape(count, -1, TILES, wide).max(3)
    return peaks


def _bends(before: np.ndarray, middle: np.ndarray, after: np.ndarray) -> np.ndarray:
    bends: np.ndarray = before + after - 2 * middle
    return bends


@lru_cache(maxsize=1)
def _shadings() -> np.ndarray:
    """An orthonormal basis of the quadratics over the tiles, with the constant first."""
    down, across = np.indices((TILES - 2, TILES)).reshape(2, -1)
    terms = [down**a * across**b for a in range(3) for b in range(3 - a)]
    basis: np.ndarray = np.linalg.qr(np.stack(terms, 1).astype(float))[0]
    return basis
