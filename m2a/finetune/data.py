"""From the user's folders to training samples, validation samples and class names."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rich.console import Console

from m2a.data.samples import CARLA_CLASSES, VOID, Mask, Sample, find_samples
from m2a.errors import DataError, ImageError
from m2a.finetune.splits import split_by_group, split_off_ends
from m2a.images import read_image


@dataclass(frozen=True)
class Data:
    task: str
    labels: list[str]
    training: list[Sample]
    validation: list[Sample]


def prepare_data(
    data: Path,
    val: Path | None,
    group_by: str | None,
    labels: list[str] | None,
    seed: int,
    console: Console,
) -> Data:
    samples = _readable(find_samples(data), console)
    if val:
        training, validation = samples, _readable(find_samples(val), console)
    elif group_by:
        training, validation = split_by_group(samples, group_by, seed)
    else:
        training, validation = split_off_ends(samples)
        console.print(
            "Validating on the last frames of each class. If the same scenes recur in the data, "
            "--val or --group-by gives a truer figure."
        )
    if not validation:
        raise DataError(f"{data} has too few images or groups to hold some out; give --val")
    masks = [s.truth for s in training + validation if isinstance(s.truth, Mask)]
    if 0 < len(masks) < len(training + validation):
        raise DataError(f"of {data} and {val}, one has masks and the other has class labels")
    if masks:
        return Data("segmentation", _mask_labels(masks, labels), training, validation)
    return Data("classification", _class_labels(training, validation, labels), training, validation)


def _readable(samples: list[Sample], console: Console) -> list[Sample]:
    kept = []
    for sample in samples:
        try:
            width, height = read_image(sample.path, least_side=32).info["size"]
            if isinstance(sample.truth, Mask) and sample.truth.read().shape != (height, width):
                raise DataError(f"{sample.truth.path} isn't the size of {sample.path}")
            kept.append(sample)
        except ImageError as error:
            console.print(f"skipped: {error}")
    if not kept:
        raise DataError("none of the images can be read")
    return kept


def _class_labels(
    training: list[Sample], validation: list[Sample], given: list[str] | None
) -> list[str]:
    labels = given or sorted({str(s.truth).casefold(): str(s.truth) for s in training}.values())
    known = {label.casefold() for label in labels}
    if strangers := [s for s in training + validation if str(s.truth).casefold() not in known]:
        raise DataError(
            f"{strangers[0].path} is labelled {strangers[0].truth!r}, which isn't among the "
            f"classes: {', '.join(labels)}"
        )
    if len(labels) < 2:
        raise DataError(f"the only class is {labels[0]!r}; a classifier needs at least two")
    return labels


def _mask_labels(masks: list[Mask], given: list[str] | None) -> list[str]:
    if masks[0].carla:
        return given or list(CARLA_CLASSES)
    highest = max(int(np.max(m := mask.read(), where=m != VOID, initial=0)) for mask in masks)
    if highest == 0:
        raise DataError(f"the masks hold one class only; number classes from 0, as {VOID} is void")
    if given and len(given) <= highest:
        raise DataError(f"the masks hold values up to {highest}, but --labels names {len(given)}")
    return given or [str(index) for index in range(highest + 1)]
