"""A fixed camera's frame against its own normal, and that normal against any clean picture."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from m2a.equaliser.spectra import Condition
from m2a.media.picture import Picture
from m2a.state.camera import Normal
from m2a.values import replace

NORMAL_FRAMES = 64
OTHER_LIGHT = math.log(1.8)  # belongs to another look
TEXTURED = 0.2  # of the strongest edge; a tile with less has none to lose
BEST_KEPT = 0.8  # the quantile of the tiles that speaks for the frame
LEAST_LIKENESS = 0.5  # the correlation of the tiles' edges, for one view
COVERED = 0.6, 0.3  # in another view: its contrast, and its strongest edge over its light
CRISPER = 1.4  # times the normal, in three tiles of four
# A fault begins at the first value, and ends at the second.
LOW_CONTRAST, LOW_SHARPNESS, ADDED_NOISE = (0.62, 0.7), (0.5, 0.6), (5, 4)

# The limits of a clean picture: for the mean of many views, and for one. About one photograph in a
# hundred is past the second.
FAINT = 1.3, 0.85  # its strongest edge, over its light
HAZY = 40, 75  # its black level
SOFT = 0.4, 0.2  # its strongest fine edge, over its strongest coarse one
GRAINY = 4.5, 7.5  # its noise


def measures_of(picture: Picture) -> Normal:
    edges, (coarse, fine) = torch.from_numpy(picture.edges), picture.edges.max(1).tolist()
    return Normal(1, edges, coarse, fine, picture.light, picture.black_level, picture.noise)


def with_frame(normal: Normal, new: Normal) -> Normal:
    """Later frames don't count, or water that clouds over days would become normal."""
    is_other_light = abs(math.log1p(new.light) - math.log1p(normal.light)) > OTHER_LIGHT
    if normal.frames >= NORMAL_FRAMES or (normal.frames and is_other_light):
        return normal
    frames, added = normal.frames + 1, vars(new)
    means = {name: mean + (added[name] - mean) / frames for name, mean in vars(normal).items()}
    return replace(Normal(**means), frames=frames)


def is_clean(normal: Normal, one_view: bool) -> bool:
    """One picture can't tell a plain scene from light fog, so in it only a heavy fault counts."""
    return (
        max(normal.coarse_peak, normal.fine_peak) >= FAINT[one_view] * normal.light
        and normal.black_level <= HAZY[one_view]
        and normal.fine_peak >= SOFT[one_view] * normal.coarse_peak
        and normal.noise <= GRAINY[one_view]
    )


@dataclass(frozen=True)
class Change(Condition):
    """A frame's condition, where the normal's is 1."""

    is_other_view: bool
    is_crisper: bool
    is_faint: bool

    @classmethod
    def between(cls, normal: Normal, now: Normal) -> Self:
        before, after = normal.edges.numpy(), now.edges.numpy()
        textured = before[0] >= TEXTURED * before[0].max()
        ratios = np.sort((after[:, textured] + 1) / (before[:, textured] + 1))
        coarse, fine = ratios[:, int(BEST_KEPT * ratios.shape[1])].tolist()
        lit = (now.light + 1) / (normal.light + 1)  # less light weakens edges too, and is no fault
        # Fog's clouds add coarse edges, and noise adds fine ones.
        contrast = min(coarse, fine / LOW_SHARPNESS[1] if coarse < LOW_CONTRAST[1] else coarse)
        return cls(
            contrast=contrast / min(lit, 1),
            sharpness=fine / contrast,
            noise=max(now.noise**2 - (1.5 * normal.noise) ** 2, 0) ** 0.5,
            is_other_view=all(
                _correlation(*each) < LEAST_LIKENESS for each in zip(before, after, strict=True)
            ),
            is_crisper=ratios[:, ratios.shape[1] // 4].max() > CRISPER * max(lit, 1),
            is_faint=now.coarse_peak < COVERED[1] * now.light,
        )

    @property
    def is_covered(self) -> bool:
        return self.is_other_view and self.is_faint and self.contrast < COVERED[0]

    def is_fault(self, was_one: bool) -> bool:
        return not self.is_other_view and (
            self.contrast < LOW_CONTRAST[was_one]
            or self.sharpness < LOW_SHARPNESS[was_one]
            or self.noise > ADDED_NOISE[was_one]
        )


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """An even texture, such as gravel, has no pattern of tiles that could change."""
    mean = float(one.sum()) / len(one)
    one, other = one - mean, other - float(other.sum()) / len(other)
    if (spread := float(one @ one)) < len(one) * (0.25 * mean) ** 2:
        return 1.0
    return float(one @ other) / max(math.sqrt(spread * float(other @ other)), 1e-6)
