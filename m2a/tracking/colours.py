"""What a box looks like: the colours of its middle, in three bands from top to bottom."""

import math

import numpy as np

BANDS, ROWS, COLUMNS = 3, 8, 8  # of points in each band
MIDDLE = 0.5, 0.9  # of the box's width and height; its rim is mostly background
BLACK = 0.15  # of the frame's mean level, under which there is only noise
# From the logarithms of red, green and blue to light and two hues, in steps of their bins.
OPPONENTS = np.array([[2 / 3, 4, -2], [2 / 3, 0, 4], [2 / 3, -4, -2]], np.float32)
BINS = [np.arange(*ends, dtype=np.float32) for ends in ((-3, 3), (-1, 2), (-1, 2))]
SOFTNESS = 0.4  # of a step
SIZE = BANDS * math.prod(map(len, BINS))


def colours_of(pixels: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Unit vectors, whose product is the Bhattacharyya coefficient of two boxes' histograms.

    `pixels` is (3, height, width), and `corners` are shares of it. Levels are taken against the
    frame's mean, so dusk changes little.
    """
    across = _points(corners[:, ::2], MIDDLE[0], COLUMNS, pixels.shape[2])
    down = _points(corners[:, 1::2], MIDDLE[1], BANDS * ROWS, pixels.shape[1])
    levels = pixels[:, down[..., None], across[:, None]].reshape(3, -1, ROWS * COLUMNS)
    relative = levels / np.float32(pixels[:, ::8, ::8].mean() + 1e-3)
    values = np.tensordot(OPPONENTS, np.log(relative + np.float32(BLACK)), (0, 0))
    light, first, second = map(_in_bins, values, BINS)
    hues = (first[:, None] * second).reshape(len(first) * len(second), *light.shape[1:])
    counts = light.transpose(1, 0, 2) @ hues.transpose(1, 2, 0)
    unit: np.ndarray = np.sqrt(counts / (BANDS * ROWS * COLUMNS)).reshape(len(corners), SIZE)
    return unit


def _points(edges: np.ndarray, middle: float, count: int, side: int) -> np.ndarray:
    steps = 0.5 + middle * ((np.arange(count) + 0.5) / count - 0.5)
    shares = edges[:, :1] + (edges[:, 1:] - edges[:, :1]) * steps
    points: np.ndarray = (shares * side).astype(int).clip(0, side - 1)
    return points


def _in_bins(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Each value is shared among the bins near it."""
    gaps = values.clip(centres[0] - 1, centres[-1] + 1) - centres[:, None, None]
    weights = np.exp(np.maximum(-0.5 * (gaps / SOFTNESS) ** 2, -20))
    shares: np.ndarray = weights / weights.sum(0)
    return shares
