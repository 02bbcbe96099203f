"""Samples as tensors to train on."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import Dataset

from m2a.data.labels import class_key
from m2a.data.masks import VOID, Mask
from m2a.data.samples import Sample
from m2a.data.scores import UNLABELLED
from m2a.data.tags import Tags
from m2a.media import read_image
from m2a.models.checkpoint import Checkpoint

SCALES = (0.75, 2.0)  # of the paper's segmentation recipe


class Examples(Dataset[tuple[Tensor, Tensor]]):
    """Normalised whole frames, each with its class index, a 0 or 1 for each class, or its mask."""

    def __init__(
        self, samples: Sequence[Sample], checkpoint: Checkpoint, augment: bool = False
    ) -> None:
        self.samples, self.preprocessing, self.augment = samples, checkpoint.preprocessing, augment
        self.indices = {class_key(label): index for index, label in enumerate(checkpoint.labels)}
        self.classes = len(checkpoint.labels)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        sample, size = self.samples[index], self.preprocessing.size
        picture = read_image(sample.path, least_side=self.preprocessing.least_side)
        image = self.preprocessing.normalise(self.preprocessing.frame(picture))
        flip = self.augment and bool(torch.rand(()) < 0.5)
        if isinstance(sample.truth, str):
            target = torch.tensor(self.indices[class_key(sample.truth)])
            return image.flip(-1) if flip else image, target
        if isinstance(sample.truth, Tags):
            target = torch.zeros(self.classes, dtype=torch.uint8)
            target[[self.indices[class_key(name)] for name in sample.truth.names]] = 1
            return image.flip(-1) if flip else image, target
        assert isinstance(sample.truth, Mask)
        mask = torch.from_numpy(sample.truth.read())
        mask = _resize(mask[None], size, "nearest-exact")[0].short()
        mask[mask == VOID] = UNLABELLED
        if self.augment:
            image, mask = _scale_and_crop(image, mask)
        return (image.flip(-1), mask.flip(-1)) if flip else (image, mask)


def _resize(planes: Tensor, size: Sequence[int], mode: str) -> Tensor:
    resized: Tensor = F.interpolate(planes[None].float(), list(size), mode=mode)[0]
    return resized


def _scale_and_crop(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    scale = torch.empty(()).uniform_(*SCALES).item()
    scaled = [math.ceil(side * scale) for side in mask.shape]
    padding = []  # a negative one crops
    for side, wanted in zip(reversed(scaled), reversed(mask.shape), strict=True):
        before = round(torch.rand(()).item() * (wanted - side))
        padding += [before, wanted - side - before]
    mask = F.pad(_resize(mask[None], scaled, "nearest-exact")[0], padding, value=UNLABELLED)
    return F.pad(_resize(image, scaled, "bilinear"), padding), mask.short()
