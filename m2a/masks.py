"""The paper's five masking families (its sections 3.1 and 3.2), and REM's `token`.

Images are normalised, so zero is the model's mean colour. Randomness is drawn on the CPU, one
image after another, so neither the device nor the way that a batch is sliced changes the masks.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Literal, Self

import torch
from pydantic import model_validator
from torch import Generator, Tensor

from m2a.base_settings import CoreSettings, setting

Family = Literal["patch", "pixel", "all-freq", "low-freq", "high-freq", "token"]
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
        by_image = [[self.mask(image, share) for share in shares] for image in images]
        return [images, *(torch.stack(view) for view in zip(*by_image, strict=True))]

    def mask(self, image: Tensor, share: float) -> Tensor:
        return FAMILIES[self.settings.family](self, image, share)

    def choose(self, count: int, among: int) -> Tensor:
        return torch.randperm(among, generator=self.random)[:count]

    def paint(self, image: Tensor, hidden: Tensor) -> Tensor:
        own_mean = self.settings.fill == "frame-mean"
        colour = image.mean(dim=(1, 2), keepdim=True) if own_mean else 0.0
        # Apple's GPU may read a non-blocking copy's source after it has been freed.
        hidden = hidden.to(image.device, non_blocking=image.is_cuda)
        return torch.where(hidden, colour, image)


def mask_patches(masker: Masker, image: Tensor, share: float) -> Tensor:
    """Hide `patches` squares at any pixel offset, apart where there is room."""
    if masker.settings.aligned:
        return mask_tokens(masker, image, share)
    _, height, width = image.shape
    side = round(math.sqrt(round(share * height * width) / masker.settings.patches))
    tall = min(side, height)
    wide = min(round(side * side / max(tall, 1)), width)
    tall = min(round(side * side / max(wide, 1)), height)  # a square too big for a strip stretches
    hidden = torch.zeros(height, width, dtype=torch.bool)
    for _ in range(masker.settings.patches):
        tops = torch.randint(height - tall + 1, (PLACEMENT_TRIES,), generator=masker.random)
        lefts = torch.randint(width - wide + 1, (PLACEMENT_TRIES,), generator=masker.random)
        for top, left in zip(tops.tolist(), lefts.tolist(), strict=True):
            square = hidden[top : top + tall, left : left + wide]
            if not square.any():
                break
        square.fill_(True)
    return masker.paint(image, hidden)


def mask_pixels(masker: Masker, image: Tensor, share: float) -> Tensor:
    """Hide single positions, the same in every channel."""
    return _mask_cells(masker, image, share, 1)


def mask_tokens(masker: Masker, image: Tensor, share: float) -> Tensor:
    """Hide whole tokens. A ViT classifier's step leaves them out instead (`methods/tokens.py`)."""
    return _mask_cells(masker, image, share, masker.token_size)


def _mask_cells(masker: Masker, image: Tensor, share: float, side: int) -> Tensor:
    _, height, width = image.shape
    cells = torch.zeros(math.ceil(height / side), math.ceil(width / side), dtype=torch.bool)
    cells.view(-1)[masker.choose(round(share * cells.numel()), cells.numel())] = True
    hidden = cells.repeat_interleave(side, 0).repeat_interleave(side, 1)
    return masker.paint(image, hidden[:height, :width])


def mask_frequencies(masker: Masker, image: Tensor, share: float, *, band: str) -> Tensor:
    """Zero conjugate pairs of one band, so that the image stays real."""
    _, height, width = image.shape
    pairs = conjugate_pairs(height, width, band, masker.settings.cutoff)
    count = math.ceil(round(share * len(pairs), 6))  # 0.1 × 3 × 100 mustn't round up to 31
    kept = torch.ones(height * width)
    kept[pairs[masker.choose(count, len(pairs))]] = 0
    spectrum = torch.fft.fft2(image, norm="ortho") * kept.view(height, width).to(image.device)
    masked: Tensor = torch.fft.ifft2(spectrum, norm="ortho").real
    return masked


@lru_cache(maxsize=16)
def conjugate_pairs(height: int, width: int, band: str, cutoff: float) -> Tensor:
    """The flat indices (pairs, 2) of a band's bins. Self-conjugate bins belong to no pair."""
    u, v = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    own, partner = u * width + v, (-u % height) * width + (-v % width)
    squared = torch.minimum(u, height - u) ** 2 + torch.minimum(v, width - v) ** 2
    low = squared <= cutoff**2 * ((height / 2) ** 2 + (width / 2) ** 2)
    chosen = (own < partner) & {"all": low | ~low, "low": low, "high": ~low}[band]
    return torch.stack([own[chosen], partner[chosen]], dim=1)


FAMILIES: dict[Family, Callable[[Masker, Tensor, float], Tensor]] = {
    "patch": mask_patches,
    "pixel": mask_pixels,
    "all-freq": partial(mask_frequencies, band="all"),
    "low-freq": partial(mask_frequencies, band="low"),
    "high-freq": partial(mask_frequencies, band="high"),
    "token": mask_tokens,
}
