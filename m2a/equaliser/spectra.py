"""Frames' power spectra, in rings of spatial frequency, and filters that change them.

Colours are split into brightness and two colour differences, which vary almost independently.
Each goes through a 2-D DCT, because an FFT would take the frame's border for an edge.

The transforms are SciPy's, and an export traces them as products of matrices. The rest is NumPy's,
whose operations on so few values take a fraction of torch's time.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np
import scipy.fft
import scipy.sparse
import torch
import torch.nn.functional as F
from torch import Tensor

RINGS = 24
MOST_BY_MATRIX = 64  # pixels along a side; so few take less than a call of SciPy
NO_SPECTRUM = (0.0,) * (3 * RINGS)
COARSE, FINE, FINEST = slice(0, 4), slice(10, 18), slice(20, None)
LEAST_POWER = 1e-6  # about that of rounding to 256 levels
MOST_LOG_POWER = 20  # either way; no frame comes near it, and its exponential is finite
GREY_LEVELS = 2  # a mean colour this near to grey counts as grey
LEAST_COLOUR = 1 / 64  # of the contrast in brightness; photographs have about a quarter
OPPONENT_COLOURS = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
COLOUR_DIFFERENCES = OPPONENT_COLOURS[1:].T.numpy()
FROM_LEVELS, TO_LEVELS = OPPONENT_COLOURS / 255, 255 * OPPONENT_COLOURS.T


@dataclass(frozen=True)
class Rings:
    """Overlapping rings in the spectrum of one size of frame. Values by ring are (3, RINGS)."""

    frequencies: Tensor  # of their middles, in cycles a pixel
    size: tuple[int, int]
    matrices: tuple[Tensor, Tensor]  # of the DCT, down and across
    inner: np.ndarray  # for each coefficient, the ring below it
    outer_share: np.ndarray  # and how much of it belongs to the next

    @classmethod
    @lru_cache(maxsize=8)
    def of(cls, height: int, width: int) -> Self:
        rows, columns = torch.arange(height) / (2 * height), torch.arange(width) / (2 * width)
        lowest, highest = 1 / (2 * max(height, width)), math.hypot(1 / 2, 1 / 2)
        # Evenly spaced in the squared logarithm, so that the lowest rings aren't empty.
        span = math.log(highest / lowest)
        radii = torch.hypot(rows[:, None], columns).flatten().clamp(min=lowest)
        places = (RINGS - 1) * ((radii / lowest).log() / span).square()
        frequencies = lowest * (span * torch.linspace(0, 1, RINGS).sqrt()).exp()
        inner, outer_share = places.long().numpy(), places.frac().numpy()
        matrices = _dct_matrix(height), _dct_matrix(width)
        return cls(frequencies, (height, width), matrices, inner, outer_share)

    def log_power(self, frames: Tensor) -> Tensor:
        """Of each uint8 frame. Its mean colour is left out."""
        sums = self._sum_by_ring(np.square(self._transform(frames).numpy()))
        return torch.from_numpy(np.log(sums / self._ring_sizes + LEAST_POWER, dtype=np.float32))

    def response(self, log_gains: np.ndarray, log_saturation: float = 0.0) -> Tensor:
        """The factor for each coefficient, (3, height, width). The mean brightness's is 1."""
        factors = np.empty((3, len(self.inner)), np.float32)
        for own, gains, slopes in zip(factors, log_gains, np.diff(log_gains), strict=True):
            own[:] = gains.take(self.inner) + self.outer_share * slopes.take(self.inner)
        factors[:, 0] = 0, log_saturation, log_saturation
        return torch.from_numpy(np.exp(factors, out=factors).reshape(3, *self.size))

    def filter(self, frames: Tensor, response: Tensor) -> Tensor:
        planes = self._dct(self._transform(frames).mul_(response), inverse=True)
        return _mix_colours(TO_LEVELS, planes).round_().clamp_(0, 255).to(torch.uint8)

    def _transform(self, frames: Tensor) -> Tensor:
        return self._dct(_mix_colours(FROM_LEVELS, frames.float()))

    def _dct(self, planes: Tensor, inverse: bool = False) -> Tensor:
        """It may write over the planes."""
        is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        if is_traced or max(self.size) <= MOST_BY_MATRIX:
            down, across = self.matrices
            return down.T @ planes @ across if inverse else down @ planes @ across.T
        transform = partial(scipy.fft.idctn if inverse else scipy.fft.dctn, overwrite_x=True)
        return torch.from_numpy(transform(planes.numpy(), axes=(2, 3), norm="ortho"))

    @cached_property
    def _ring_sizes(self) -> np.ndarray:
        return self._sum_by_ring(np.ones(self.size, np.float32)).clip(1e-3)

    @cached_property
    def _shares(self) -> Any:
        """(RINGS, coefficients), sparse. The first coefficient is the mean, and is in no ring."""
        inner, share, places = self.inner[1:], self.outer_share[1:], np.arange(1, len(self.inner))
        rings = np.concatenate([inner, np.minimum(inner + 1, RINGS - 1)])
        entries = np.concatenate([1 - share, share]), (rings, np.tile(places, 2))
        return scipy.sparse.csr_array(entries, (RINGS, len(self.inner)))

    def _sum_by_ring(self, planes: np.ndarray) -> np.ndarray:
        sums = [self._shares @ plane for plane in planes.reshape(-1, len(self.inner))]
        return np.reshape(sums, (*planes.shape[:-2], RINGS))


@dataclass(frozen=True)
class Condition:
    """How a spectrum differs from a reference's, in an operator's terms."""

    contrast: float  # of coarse shapes; the reference's is 1
    sharpness: float  # of fine detail, for that contrast; the reference's is 1
    noise: float  # the standard deviation that is added, in levels of 255

    @classmethod
    def of(cls, log_power: Tensor, reference: Tensor) -> Self:
        """Fog's grey clouds pass for coarse shapes, so by brightness alone it would look like blur.

        Unlike blur, it fades coloured shapes as much as fine detail.
        """
        seen = cls.of_brightness(log_power, reference)
        detail = seen.sharpness * seen.contrast
        colour = min(
            (log_power.numpy() - reference.numpy())[1:, COARSE].mean(1).max(), MOST_LOG_POWER
        )
        contrast = min(seen.contrast, max(detail, math.exp(colour / 2)))
        return cls(contrast, detail / contrast, seen.noise)

    @classmethod
    def of_brightness(cls, log_power: Tensor, reference: Tensor) -> Self:
        ours = log_power.numpy()[0].astype(float).clip(-MOST_LOG_POWER, MOST_LOG_POWER)
        theirs = reference.numpy()[0].astype(float)
        contrast, detail = (math.exp((ours - theirs)[band].mean() / 2) for band in (COARSE, FINE))
        added = (np.exp(ours) - contrast**2 * np.exp(theirs))[FINEST].mean()
        return cls(contrast, detail / contrast, 255 * math.sqrt(max(added, 0)))

    @property
    def faults(self) -> list[str]:
        found = {
            "less contrast": self.contrast < 0.7,
            "more noise": self.noise > 8,
            "more blur": self.sharpness < 0.7,
        }
        return [fault for fault, present in found.items() if present]


def _mix_colours(matrix: Tensor, planes: Tensor) -> Tensor:
    """`@` would transpose the planes and copy them."""
    return torch.bmm(matrix.expand(planes.shape[0], 3, 3), planes.flatten(2)).view(planes.shape)


def _dct_matrix(size: int) -> Tensor:
    """The orthonormal DCT-II."""
    steps = torch.arange(size, dtype=torch.float64)
    return F.normalize(torch.cos(math.pi * steps[:, None] * (steps + 0.5) / size)).float()


def log_saturation(frames: Tensor) -> float:
    """How far uint8 frames' mean colours are from grey, as a mean logarithm."""
    differences = frames.mean((2, 3), dtype=torch.float32).numpy() @ COLOUR_DIFFERENCES
    return float(np.log(np.square(differences).sum(1) + GREY_LEVELS**2).mean()) / 2


def departure(log_power: Tensor, other: Tensor) -> float:
    """The root mean square of the log gains that would turn one spectrum into the other."""
    gaps = (log_power.numpy() - other.numpy()).ravel()
    return math.sqrt(gaps @ gaps / len(gaps)) / 2


def are_grey(spectra: np.ndarray) -> np.ndarray:
    """For each frame's spectrum, whether it is a monochrome picture's."""
    coarse = spectra[..., COARSE].mean(2)
    grey: np.ndarray = coarse[:, 1:].max(1) < coarse[:, 0] + 2 * math.log(LEAST_COLOUR)
    return grey


def with_usual_colour(spectra: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Grey frames get the reference's colour at their own contrast, since theirs hasn't faded."""
    if not (grey := are_grey(spectra)).any():
        return spectra
    contrast = (spectra - reference)[:, :1, COARSE].mean(2, keepdims=True)
    colour = np.maximum(spectra[:, 1:], reference[1:] + contrast)
    return np.where(grey[:, None, None], np.concatenate([spectra[:, :1], colour], 1), spectra)


def are_flat(spectra: np.ndarray) -> np.ndarray:
    flat: np.ndarray = spectra.max((1, 2)) < math.log(4 * LEAST_POWER)
    return flat
