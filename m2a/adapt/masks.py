"""The paper's five masking families (its sections 3.1 and 3.2), and REM's `token`.

Images are normalised, so zero is the model's mean colour. Randomness is drawn on the CPU, one
image after another, so neither the device nor the way that a batch is sliced changes the masks.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Generator, Tensor

from m2a.base_settings import CoreSettings, setting

Family = Literal["patch", "pixel", "all-freq", "low-freq", "high-freq", "token"]
Size = tuple[int, int]  # height, width
PLACEMENT_TRIES = 50


@dataclass(frozen=True, kw_only=True)
class MaskSettings(CoreSettings):
    family: Family = setting("patch", "what a mask removes")
    views: int = setting(3, "views of each frame, the unmasked one included", ge=1, le=8)
    mask_step: float = setting(0.1, "share that each further view masks", ge=0, le=1)
    patches: int = setting(1, "squares in a `patch` mask", ge=1, le=256)
    aligned: bool = setting(False, "`patch` masks whole tokens instead of `patches` squares")
    fill: Literal["model-mean", "frame-mean"] = setting("model-mean", "colour of masked pixels")
    cutoff: float = setting(0.5, "radius between the low and the high band", ge=0, le=1)

    @model_validator(mode="after")
    def _leave_something_unmasked(self) -> Self:
        if (self.views - 1) * self.mask_step >= 1:
            raise ValueError(
                f"{self.views} views at a mask_step of {self.mask_step} would mask the whole "
                "frame; lower views or mask_step"
            )
        return self


@dataclass(frozen=True)
class Masker:
    """Draws masks as a stream's settings ask."""

    settings: MaskSettings
    random: Generator
    token_size: int = 16

    def views(self, images: Tensor) -> list[Tensor]:
        """View t hides a share t × mask_step of each image; view 0 is the batch itself."""
        shares = [t * self.settings.mask_step for t in range(1, self.settings.views)]
        family, size = FAMILIES[self.settings.family], (images.shape[-2], images.shape[-1])
        if not isinstance(family, BatchedFamily):
            by_image = [[family(self, image, share) for share in shares] for image in images]
            return [images, *map(torch.stack, zip(*by_image, strict=True))]
        draws = [[family.draw(self, size, share) for share in shares] for _ in range(len(images))]
        by_view = (_beside(images, torch.stack(view)) for view in zip(*draws, strict=True))
        return [images, *(family.apply(self, images, drawn) for drawn in by_view)]

    def mask(self, image: Tensor, share: float) -> Tensor:
        return FAMILIES[self.settings.family](self, image, share)

    def choose(self, count: int, among: int) -> Tensor:
        return torch.randperm(among, generator=self.random)[:count]

    def paint(self, image: Tensor, hidden: Tensor) -> Tensor:
        """Fill the hidden pixels of one image, or of a batch."""
        own_mean = self.settings.fill == "frame-mean"
        colour = image.mean(dim=(-2, -1), keepdim=True) if own_mean else 0.0
        return torch.where(_beside(image, hidden), colour, image)


@dataclass(frozen=True)
class BatchedFamily:
    """A family in two halves. The host draws a few numbers, and the device masks a whole batch."""

    draw: Callable[[Masker, Size, float], Tensor]  # for one image and its share
    apply: Callable[[Masker, Tensor, Tensor], Tensor]  # to images, with their draws stacked

    def __call__(self, masker: Masker, image: Tensor, share: float) -> Tensor:
        drawn = self.draw(masker, (image.shape[-2], image.shape[-1]), share)
        return self.apply(masker, image[None], _beside(image, drawn[None]))[0]


def _draw_squares(masker: Masker, size: Size, share: float) -> Tensor:
    """`patches` squares at any pixel offset, apart where there is room, by their four edges."""
    if masker.settings.aligned:
        return _draw_cells(masker, size, share)
    height, width = size
    side = round(math.sqrt(round(share * height * width) / masker.settings.patches))
    tall = min(side, height)
    wide = min(round(side * side / max(tall, 1)), width)
    tall = min(round(side * side / max(wide, 1)), height)  # a square too big for a strip stretches
    corners = np.empty((masker.settings.patches, 2), np.int64)
    for placed in range(len(corners)):
        tops = torch.randint(height - tall + 1, (PLACEMENT_TRIES,), generator=masker.random)
        lefts = torch.randint(width - wide + 1, (PLACEMENT_TRIES,), generator=masker.random)
        tries = np.stack([tops, lefts], 1)
        overlaps = (abs(tries[:, None] - corners[:placed]) < (tall, wide)).all(2).any(1)
        corners[placed] = tries[-1 if overlaps.all() else overlaps.argmin()]
    return torch.from_numpy(np.hstack([corners, np.add(corners, (tall, wide))]))


def _hide_squares(masker: Masker, images: Tensor, squares: Tensor) -> Tensor:
    if masker.settings.aligned:
        return _hide_cells(masker, images, squares)
    top, left, bottom, right = squares[..., None].unbind(2)
    rows, columns = (torch.arange(side, device=images.device) for side in images.shape[-2:])
    down, across = (top <= rows) & (rows < bottom), (left <= columns) & (columns < right)
    if squares.shape[1] == 1:
        # On CUDA, torch gives this outer product to Triton, which needs a C compiler to run.
        return masker.paint(images, down[..., None] & across[:, :, None])
    covering = down.float().mT @ across.float()  # how many squares each pixel is in
    return masker.paint(images, covering[:, None] > 0)


def _draw_cells(masker: Masker, size: Size, share: float, side: int | None = None) -> Tensor:
    """The flat indices of the hidden cells, which are tokens unless they are given a side."""
    cells = math.prod(_grid(size, side or masker.token_size))
    return masker.choose(round(share * cells), cells)


def _hide_cells(masker: Masker, images: Tensor, chosen: Tensor, side: int | None = None) -> Tensor:
    side, (height, width) = side or masker.token_size, images.shape[-2:]
    cells = _marked(chosen, _grid((height, width), side))
    hidden = cells.repeat_interleave(side, -2).repeat_interleave(side, -1)
    return masker.paint(images, hidden[..., :height, :width])


def _draw_frequencies(masker: Masker, size: Size, share: float, *, band: str) -> Tensor:
    """Conjugate pairs of one band, so that the image stays real."""
    pairs = conjugate_pairs(*size, band, masker.settings.cutoff)
    count = math.ceil(round(share * len(pairs), 6))  # 0.1 × 3 × 100 mustn't round up to 31
    return pairs[masker.choose(count, len(pairs))].flatten()


def _zero_frequencies(masker: Masker, images: Tensor, bins: Tensor) -> Tensor:
    spectrum = torch.fft.fft2(images, norm="ortho") * ~_marked(bins, images.shape[-2:])
    masked: Tensor = torch.fft.ifft2(spectrum, norm="ortho").real
    return masked


def _grid(size: Size, side: int) -> Size:
    return math.ceil(size[0] / side), math.ceil(size[1] / side)


def _marked(indices: Tensor, grid: Sequence[int]) -> Tensor:
    """From flat indices for each image to booleans of (images, 1, *grid)."""
    blank = indices.new_zeros(len(indices), math.prod(grid), dtype=torch.bool)
    return blank.scatter_(1, indices, True).view(len(indices), 1, *grid)


def _beside(images: Tensor, values: Tensor) -> Tensor:
    # Apple's GPU may read a non-blocking copy's source after it has been freed.
    return values.to(images.device, non_blocking=images.is_cuda)


@lru_cache(maxsize=16)
def conjugate_pairs(height: int, width: int, band: str, cutoff: float) -> Tensor:
    """The flat indices (pairs, 2) of a band's bins. Self-conjugate bins belong to no pair."""
    u, v = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    own, partner = u * width + v, (-u % height) * width + (-v % width)
    squared = torch.minimum(u, height - u) ** 2 + torch.minimum(v, width - v) ** 2
    low = squared <= cutoff**2 * ((height / 2) ** 2 + (width / 2) ** 2)
    chosen = (own < partner) & {"all": low | ~low, "low": low, "high": ~low}[band]
    return torch.stack([own[chosen], partner[chosen]], dim=1)


def _frequencies(band: str) -> BatchedFamily:
    return BatchedFamily(partial(_draw_frequencies, band=band), _zero_frequencies)


FAMILIES: dict[Family, Callable[[Masker, Tensor, float], Tensor]] = {
    "patch": BatchedFamily(_draw_squares, _hide_squares),
    "pixel": BatchedFamily(partial(_draw_cells, side=1), partial(_hide_cells, side=1)),
    "all-freq": _frequencies("all"),
    "low-freq": _frequencies("low"),
    "high-freq": _frequencies("high"),
    # A ViT classifier's step leaves the tokens out instead (`tokens.py`).
    "token": BatchedFamily(_draw_cells, _hide_cells),
}
