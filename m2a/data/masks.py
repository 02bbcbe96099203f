"""Masks of class indices, and telling them from pictures of masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from m2a.data.tables import read_list
from m2a.errors import DataError, ImageError

FEW_CLASSES = 32  # lower values are taken for indices, however they lie
VOID = 255  # a mask's value where nothing is labelled

# CarlaTTA's classes in training order, with CARLA's own ids.
CARLA_CLASSES = {
    "road": 7, "sidewalk": 8, "building": 1, "wall": 11, "fence": 2, "pole": 5,
    "traffic light": 18, "traffic sign": 12, "vegetation": 9, "terrain": 22, "sky": 13,
    "person": 4, "vehicle": 10, "road line": 6,
}  # fmt: skip


@dataclass(frozen=True)
class Mask:
    """A file of class indices, one for each pixel."""

    path: Path
    carla: bool = False

    def read(self) -> NDArray[np.uint8]:
        try:
            with Image.open(self.path) as file:
                if file.format == "JPEG":
                    raise DataError(
                        f"{self.path} is a JPEG, which blurs class indices into soft edges; save "
                        "masks as PNG, from where they were drawn"
                    )
                values = np.asarray(ImageOps.exif_transpose(file))
        except (OSError, SyntaxError, ValueError) as error:
            raise ImageError(f"{self.path} can't be read: {error}") from error
        if values.ndim == 3:
            coloured = values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any()
            if coloured and not self.carla:
                raise DataError(
                    f"{self.path} is coloured; save it as class indices 0, 1, 2, …, in a grey or "
                    "palette PNG"
                )
            values = values[..., 0]
        if values.max() > VOID:
            raise DataError(f"{self.path} holds values over {VOID}; a mask holds class indices")
        if values.min() < -1 or (values.dtype.kind == "f" and (values % 1).any()):
            raise DataError(f"{self.path} holds negatives or fractions; a mask holds class indices")
        values = values.astype(np.int16).astype(np.uint8)  # which makes -1 void
        if self.carla:
            table = np.full(256, VOID, np.uint8)
            table[list(CARLA_CLASSES.values())] = range(len(CARLA_CLASSES))
            values = table[values]
        return values


def read_carla_list(listing: Path) -> list[tuple[Path, Mask]]:
    """CarlaTTA's frames, of which any other file lists none."""
    lines = read_list(listing) if listing.suffix.lower() == ".txt" else []
    root, frames = listing.parent, lines if "/camera/" in "".join(lines[:1]) else []
    return [(root / f, Mask(root / f.replace("camera", "segmentation"), True)) for f in frames]


def highest_class(masks: Sequence[Mask], named_classes: int) -> int:
    """The highest index in them, once they are known to hold indices and not grey levels."""
    pixels, inner = np.zeros((2, VOID + 1), np.int64)
    brightest, example = 0, masks[0].path
    for mask in masks:
        values = mask.read()
        corner = values[:-1, :-1]
        is_inner = (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
        pixels += np.bincount(values.ravel(), minlength=VOID + 1)
        inner += np.bincount(corner[is_inner], minlength=VOID + 1)
        if (highest := int(values.max(where=values != VOID, initial=0))) > brightest:
            brightest, example = highest, mask.path
    used = np.flatnonzero(pixels[:VOID])
    if brightest == 0 and pixels[VOID]:
        raise DataError(
            f"masks such as {example} hold only 0 and {VOID}, and {VOID} means unlabelled; save "
            "the white parts as 1"
        )
    if brightest < max(named_classes, FEW_CLASSES):
        return brightest
    if np.mean(inner[used] < pixels[used] / 4) > 0.5:  # most values lie in thin lines
        raise DataError(
            f"masks such as {example} have soft edges, whose {len(used)} grey levels would each "
            "be a class; threshold them to class indices 0, 1, 2, …, and resize them only by "
            "nearest neighbour"
        )
    if len(used) < brightest / 4:
        raise DataError(
            f"masks such as {example} hold only {len(used)} values, up to {brightest}, which look "
            "like grey levels; save them as class indices 0, 1, 2, …, or name every class up to "
            f"{brightest} in --labels"
        )
    return brightest
