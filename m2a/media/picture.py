"""What one frame shows of its camera's health. It takes no model, and a fraction of a millisecond.

Edges are measured by their peaks, tile by tile. Fog or a defocused lens weakens every edge, while
something that enters or leaves the view changes only its own tiles. The top and bottom rows of
tiles are passed over, since cameras write the time there.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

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


@dataclass(frozen=True)
class Picture:
    pixels: np.ndarray  # uint8 (3, height, width)

    @cached_property
    def cells(self) -> np.ndarray:
        """A grey thumbnail. A matrix product would wake threads that then spin beside the model."""
        rows, columns = (-(-side * np.arange(CELLS + 1) // CELLS) for side in self._sums.shape)
        bands = [self._sums[top:bottom].sum(0, np.int32) for top, bottom in pairwise(rows)]
        sums = np.add.reduceat(bands, columns[:-1], 1)
        cells: np.ndarray = (sums / (3 * np.outer(np.diff(rows), np.diff(columns)))).astype(
            np.float32
        )
        return cells

    @cached_property
    def light(self) -> float:
        return float(self.cells.mean())

    @property
    def shows_nothing(self) -> bool:
        return self.is_dark or self.is_flat

    @cached_property
    def is_dark(self) -> bool:
        """Nothing is lit. A street at night has lamps, and isn't dark."""
        levels = np.sort(self._sample.mean(0), None)
        margin = 3 * self.noise if levels.mean() < DARK_LEVEL else 0
        return bool(levels[int(BRIGHTEST * len(levels))] < DARK_LEVEL + margin)

    @cached_property
    def is_flat(self) -> bool:
        """Nothing but a smooth shading and noise, as behind a cover."""
        side, shadings = CELLS // TILES, _shadings()
        tiles = self.cells.reshape(TILES, side, TILES, side).mean((1, 3))[1:-1].ravel()
        in_a_tile = self.noise * TILES / math.sqrt(self.pixels[0].size)
        rest = (tiles - shadings @ (tiles @ shadings)).std()
        return bool(
            rest < max(FLAT_LEVELS, FLAT_IN_NOISE * in_a_tile, FLAT_IN_SHADING * tiles.std())
        )

    @cached_property
    def is_grey(self) -> bool:
        """As under infrared light."""
        sample = self._sample.astype(np.int16)
        return bool(abs(sample[::2] - sample[1]).mean() < GREY_LEVELS)

    @cached_property
    def black_level(self) -> float:
        """Haze lifts it."""
        return float(self._sample.min())

    @cached_property
    def noise(self) -> float:
        """Its standard deviation in brightness, from the median step between neighbours."""
        steps = abs(np.diff(self._sums[:: max(len(self._sums) // 8, 1)], 2)).ravel()
        return float(np.partition(steps, len(steps) // 2)[len(steps) // 2]) / (3 * 0.6745 * 6**0.5)

    @cached_property
    def edges(self) -> np.ndarray:
        """Each tile's strongest, coarse and fine."""
        return np.stack([_peaks(self.cells, 2), _peaks(self._sums, 1) / 3])[:, 1:-1].reshape(2, -1)

    @cached_property
    def layout(self) -> np.ndarray:
        """Where its edges are, as a unit vector that neither light nor fog changes."""
        bends = np.concatenate([np.diff(self.cells, 2, axis).ravel() for axis in (0, 1)])
        unit: np.ndarray = bends / max(float(np.linalg.norm(bends)), 1e-3)
        return unit

    @cached_property
    def _sums(self) -> np.ndarray:
        red, green, blue = self.pixels
        sums: np.ndarray = red.astype(np.int16) + green + blue
        return sums if min(sums.shape) >= CELLS else np.kron(sums, np.ones((CELLS,) * 2, np.int16))

    @cached_property
    def _sample(self) -> np.ndarray:
        height, width = self.pixels.shape[1:]
        middle = self.pixels[:, height // TILES : height - height // TILES]
        return middle[:, :: height // CELLS or 1, :: width // CELLS or 1]


def _peaks(plane: np.ndarray, step: int) -> np.ndarray:
    """Of the second difference, which is a sharp edge's height and is blind to smooth shading."""
    middle, bends = plane[step:-step, step:-step], np.zeros_like(plane)
    down = plane[: -2 * step, step:-step] + plane[2 * step :, step:-step]
    across = plane[step:-step, : -2 * step] + plane[step:-step, 2 * step :]
    np.maximum(abs(down - 2 * middle), abs(across - 2 * middle), out=bends[step:-step, step:-step])
    for _ in range(2):
        side = len(bends) // TILES
        bends = bends[: side * TILES].reshape(TILES, side, -1).max(1).T
    return bends.astype(np.float32)


@lru_cache(maxsize=1)
def _shadings() -> np.ndarray:
    """An orthonormal basis of the quadratics over the tiles."""
    down, across = np.indices((TILES - 2, TILES)).reshape(2, -1)
    terms = [down**a * across**b for a in range(3) for b in range(3 - a)]
    return np.linalg.qr(np.stack(terms, 1).astype(np.float32))[0]
