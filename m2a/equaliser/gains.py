"""How much the filter raises each ring of a spectrum, and a frame's colour."""

import math

import numpy as np

from m2a.equaliser.spectra import COARSE

MOST_GAIN = 8
SLACK = 0.2  # is taken off each ring's log gain, since subjects' own spectra differ by that much
SHARPENING = np.array([[0.5], [0], [0]], np.float32)  # by channel, of log gain past the contrast's
SLIGHT_FADING = 0.4  # of the log saturation, is left alone; twice that is corrected in full


def log_gains(lost_power: np.ndarray, faded: float) -> tuple[np.ndarray, float]:
    """For the rings and for the saturation of the mean colour, from the logs of their loss."""
    matching = np.minimum(lost_power / 2, math.log(MOST_GAIN))
    coarse = np.maximum(matching[:, COARSE].mean(1), 0)
    # Fog's own grey clouds pass for coarse shapes, so the colours tell the lost contrast best.
    contrast = coarse.max()
    # Detail that blur has removed is partly gone, and raising it in full raises artefacts. In
    # colour, which cameras record coarsely, there is little else to raise.
    by_ring = matching - (1 - SHARPENING) * np.maximum(matching - contrast, 0)
    # Haze fades a frame's mean colour along with its coloured shapes. If only one of the two has
    # faded, the scene is merely grey, or merely low in contrast.
    saturation = ramp(faded, SLIGHT_FADING) * min(faded, coarse[1:].mean().item())
    return by_ring - by_ring.clip(-SLACK, SLACK), saturation


def ramp(value: float, start: float) -> float:
    """0 up to `start`, and 1 from twice that."""
    return min(max(value / start - 1, 0.0), 1.0)
