"""The augmentation of CoTTA's authors, which ROID and RoTTA took over. One draw serves a batch."""

import torch
from torch import Generator, Tensor

COLOUR_CHANGES = (
    ("adjust_brightness", 0.6, 1.4),
    ("adjust_contrast", 0.7, 1.3),
    ("adjust_saturation", 0.5, 1.5),
    ("adjust_hue", -0.06, 0.06),
    ("adjust_gamma", 0.7, 1.3),
)
MOST_DEGREES = 15
MOST_SHIFT = 1 / 16  # of the padded side
NOISE = 0.005


def augment(frames: Tensor, random: Generator, *, degrade: bool = True) -> Tensor:
    """Frames with other colours, turned, moved and maybe flipped. `degrade` adds blur and noise."""
    import torchvision.transforms.v2.functional as T  # a server's start would wait seconds for it

    def between(least: float, most: float) -> float:
        return least + (most - least) * torch.rand((), generator=random).item()

    images, size = frames.float() / 255, list(frames.shape[2:])
    for place in torch.randperm(len(COLOUR_CHANGES), generator=random).tolist():
        change, least, most = COLOUR_CHANGES[place]
        images = getattr(T, change)(images, between(least, most))
    images = T.pad(
        images, [size[1] // 2, size[0] // 2], padding_mode="edge" if degrade else "reflect"
    )
    images = T.affine(
        images,
        angle=between(-MOST_DEGREES, MOST_DEGREES),
        translate=[2 * side * between(-MOST_SHIFT, MOST_SHIFT) for side in size[::-1]],
        scale=between(0.9, 1.1),
        shear=[0],
        interpolation=T.InterpolationMode.BILINEAR,
    )
    images = T.center_crop(images, size)
    if degrade:
        images = T.gaussian_blur(images, [5, 5], [between(0.001, 0.5)])
        images = images + NOISE * torch.randn(images.shape, generator=random)
    images = images.flip(-1) if between(0, 1) < 0.5 else images
    return torch.clamp(255 * images, 0, 255)
