"""From HDR or wide-gamut signals to the ordinary colours that models are trained on.

The curves are those of ITU-R BT.2100, and white is where BT.2408 puts it.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

# Code points of ITU-T H.273, which FFmpeg, AVIF and PNG all use.
UNSPECIFIED, BT2020, DCI_P3, DISPLAY_P3 = 2, 9, 11, 12
PQ, HLG = 16, 18

WHITE_NITS = 203
HLG_PEAK_NITS, HLG_GAMMA = 1000, 1.2
SDR_GAMMA = 2.4
KNEE = 0.5  # of white's light; only what is brighter gives way to highlights
GLINTS = 0.01  # the share of pixels that may be clipped
LEVELS = 2**16

BT709_LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)
BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
TO_BT709: dict[int, Any] = {
    UNSPECIFIED: FROM_BT2020,
    BT2020: FROM_BT2020,
    DCI_P3: FROM_P3,
    DISPLAY_P3: FROM_P3,
}

# Pillow reports neither tag. Each precedes its file's pixels, which start at the second pattern.
TAGS = {
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)|IDAT", re.DOTALL),
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)|mdat", re.DOTALL),
}

Signal = NDArray[np.uint16]  # (..., 3), at full range


@dataclass(frozen=True)
class Colours:
    """How a picture's signal stands for light."""

    primaries: int
    transfer: int

    @classmethod
    def if_wide(cls, primaries: int, transfer: int) -> Self | None:
        """None for a picture that can be shown as it is."""
        return cls(primaries, transfer) if transfer in (PQ, HLG) or primaries == BT2020 else None

    @classmethod
    def of_file(cls, format: str | None, content: bytes) -> Self | None:
        tag = TAGS[format].search(content) if format in TAGS else None
        return cls.if_wide(ord(tag[1]), ord(tag[2])) if tag and tag[1] else None

    def peak(self, survey: Signal) -> float:
        """The light that will become white, from a sample of the picture's pixels."""
        return max(1.0, float(np.quantile(self._light(survey) @ BT709_LUMINANCE, 1 - GLINTS)))

    def to_sdr(self, signal: Signal, peak: float) -> NDArray[np.uint8]:
        light = self._light(signal)
        # Reinhard's curve above the knee, which changes nothing in a picture without highlights.
        brightest = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(KNEE)
        over, most = (brightest - KNEE) / (1 - KNEE), (peak - KNEE) / (1 - KNEE)
        kept = KNEE + (1 - KNEE) * np.minimum(over * (1 + over / most**2) / (1 + over), 1)
        light *= (kept / brightest)[..., None]
        return np.asarray(255 * light.clip(0, 1) ** (1 / SDR_GAMMA) + 0.5, np.uint8)

    def _light(self, signal: Signal) -> NDArray[np.float32]:
        """In BT.709's primaries, with white at 1."""
        light = _linear(self.transfer)[signal]
        if self.transfer == HLG:  # its signal is the scene's light, which a display steepens
            gain = (light @ BT2020_LUMINANCE) ** (HLG_GAMMA - 1) * (HLG_PEAK_NITS / WHITE_NITS)
            light *= gain[..., None]
        return light @ np.array(TO_BT709.get(self.primaries, np.eye(3)), np.float32).T


@cache
def _linear(transfer: int) -> NDArray[np.float32]:
    signal = np.linspace(0, 1, LEVELS)
    if transfer == PQ:
        root = signal ** (1 / 78.84375)
        ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
        light = ratio ** (1 / 0.1593017578125) * (10_000 / WHITE_NITS)
    elif transfer == HLG:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, upper)
    else:
        light = signal**SDR_GAMMA
    return np.asarray(light, np.float32)
