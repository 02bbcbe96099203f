"""Telling masks of class indices from pictures of masks."""

from collections.abc import Sequence

import numpy as np

from m2a.data.samples import VOID, Mask
from m2a.errors import DataError

FEW_CLASSES = 32  # lower values are taken for indices, however they lie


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
