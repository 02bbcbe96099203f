"""From the user's folders to training samples, validation samples and class names."""

from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from m2a.data.boxes import Boxes
from m2a.data.files import Note
from m2a.data.labels import Spellings, class_key, match_labels
from m2a.data.layouts import choose_split, find_splits
from m2a.data.masks import CARLA_CLASSES, Mask, highest_class
from m2a.data.review_export import is_export
from m2a.data.samples import Sample, find_samples, readable
from m2a.data.tags import MULTI_LABEL, Tags, refuse_tags
from m2a.errors import DataError
from m2a.train.splits import split_by_group, split_off_ends, split_off_stretches

WHOLE_FRAME_TASKS = ("classification", MULTI_LABEL)


@dataclass(frozen=True)
class Data:
    task: str
    labels: list[str]
    training: list[Sample]
    validation: list[Sample]
    clean: list[Path]  # to calibrate on


def prepare_data(
    sets: list[Path],
    val: Path | None,
    group_by: str | None,
    labels: list[str] | None,
    seed: int,
    note: Note,
    task: str | None = None,
) -> Data:
    """`val` and `group_by` are for the first data set. Each further one holds out its own share."""
    first = sets[0]
    labels = labels and [normalize("NFC", label) for label in labels]
    val = val and choose_split(val, ("val", "test"), note)
    training, validation, clean = [], [], list[Path]()
    for each in sets:
        own = (val, group_by) if each is first else (None, None)
        kept, held_out = _split(each, *own, seed, note)
        training += kept
        validation += held_out
        clean = clean or ([] if is_export(each) else [sample.path for sample in kept])
    if not validation:
        raise DataError(f"{first} has too few images or groups to hold some out; give --val")
    if task == "classification":
        advice = "leave out --task, or give each image one class"
        refuse_tags(((sample.path, sample.truth) for sample in training + validation), advice)
    if task == MULTI_LABEL or any(isinstance(s.truth, Tags) for s in training + validation):
        training, validation = _tagged(training), _tagged(validation)
    if len({type(sample.truth) for sample in training + validation}) > 1:
        raise DataError(
            f"{' and '.join(map(str, filter(None, (*sets, val))))} differ in their kind of "
            "labels: class labels, masks or boxes"
        )
    data = _with_labels(training, validation, clean, labels, note)
    if task not in (None, data.task):
        raise DataError(f"{first} is laid out for {data.task}, not for {task}")
    note(
        f"{len(data.labels)} classes, {len(training)} frames to train on, {len(validation)} to "
        "validate on"
    )
    return data


def as_tags(data: Data, labels: list[str] | None, note: Note) -> Data:
    """Frames of one class each, for a multi-label model."""
    return _with_labels(_tagged(data.training), _tagged(data.validation), data.clean, labels, note)


def _tagged(samples: list[Sample]) -> list[Sample]:
    return [
        replace(s, truth=Tags((s.truth,), s.classes or (s.truth,)))
        if isinstance(s.truth, str)
        else s
        for s in samples
    ]


def _split(
    data: Path, val: Path | None, group_by: str | None, seed: int, note: Note
) -> tuple[list[Sample], list[Sample]]:
    if splits := find_splits(data, note):
        data, val = _use_splits(splits, data, val, group_by, note)
    samples = _usable(data, note)
    if val:
        return samples, _usable(val, note)
    if group_by:
        return split_by_group(samples, group_by, seed)
    if isinstance(samples[0].truth, Boxes | Tags):
        note(
            "Validating on a few stretches of the frames. If the same scenes recur in the data, "
            "--val gives a truer figure."
        )
        return split_off_stretches(samples)
    if is_export(data):
        note(f"Adding {len(samples)} reviewed frames, and validating on the last of each class.")
    else:
        note(
            "Validating on the last frames of each class. If the same scenes recur in the data, "
            "--val or --group-by gives a truer figure."
        )
    return split_off_ends(samples)


def _with_labels(
    training: list[Sample],
    validation: list[Sample],
    clean: list[Path],
    given: list[str] | None,
    note: Note,
) -> Data:
    task, find_labels = KINDS[type(training[0].truth)]
    return Data(task, find_labels(training, validation, given, note), training, validation, clean)


def _use_splits(
    splits: dict[str, Path], root: Path, val: Path | None, group_by: str | None, note: Note
) -> tuple[Path, Path | None]:
    """The test split never chooses an epoch, so that a replay of it stays fair."""
    if "train" not in splits:
        raise DataError(f"{root} has no train/ of labelled images; give the folder to train on")
    val = val or (None if group_by else splits.get("val"))
    note(f"Training on {splits['train']}" + (f", and validating on {val}." if val else "."))
    if unused := [str(split) for split in splits.values() if split not in (splits["train"], val)]:
        note(f"Left for `m2a replay`: {', '.join(unused)}")
    return splits["train"], val


def _usable(data: Path, note: Note) -> list[Sample]:
    return readable(find_samples(data, note), note, check_sizes=True)


def _frame_labels(
    training: list[Sample], validation: list[Sample], given: list[str] | None, note: Note
) -> list[str]:
    """Classes are sorted, and tags keep the order of their columns."""
    samples = _tagged(training + validation)
    truths = [sample.truth for sample in samples if isinstance(sample.truth, Tags)]
    trained = {class_key(name): name for tags in truths[: len(training)] for name in tags.names}
    if not trained:
        raise DataError("none of the training frames has a tag")
    if isinstance(training[0].truth, Tags):
        columns = (name for classes in {tags.classes: 0 for tags in truths} for name in classes)
        labels = given or list(dict.fromkeys(map(Spellings().of, columns)))
    elif len(labels := given or sorted(trained.values())) < 2:
        raise DataError(f"the only class is {labels[0]!r}; a classifier needs at least two")
    known = set(map(class_key, labels))
    for sample, tags in zip(samples, truths, strict=True):
        if unknown := [name for name in tags.names if class_key(name) not in known]:
            raise DataError(
                f"{sample.path} is labelled {unknown[0]!r}, which isn't among the classes: "
                f"{', '.join(labels)}"
            )
    if untrained := [label for label in labels if class_key(label) not in trained]:
        note(f"No frames to train on for: {', '.join(untrained)}")
    return labels


def _box_labels(
    training: list[Sample], validation: list[Sample], given: list[str] | None, note: Note
) -> list[str]:
    """`--labels` orders a data set's classes, or names them if it has only numbers."""
    truths = [s.truth for s in training + validation if isinstance(s.truth, Boxes)]
    named = {class_key(name): name for each in {t.classes: 0 for t in truths} for name in each}
    labels = given or list(named.values())
    indices = match_labels((box.label for truth in truths for box in truth.boxes), labels)
    trained = {indices[box.label] for truth in truths[: len(training)] for box in truth.boxes}
    if not trained or not any(truth.boxes for truth in truths[len(training) :]):
        raise DataError("the training frames and the validation frames both need some boxes")
    if untrained := [label for index, label in enumerate(labels) if index not in trained]:
        note(f"No boxes to train on for: {', '.join(untrained)}")
    return labels


def _mask_labels(
    training: list[Sample], validation: list[Sample], given: list[str] | None, note: Note
) -> list[str]:
    masks = [s.truth for s in training + validation if isinstance(s.truth, Mask)]
    if masks[0].carla:
        return given or list(CARLA_CLASSES)
    highest = highest_class(masks, len(given or ()))
    if highest == 0:
        raise DataError("the masks hold only class 0; a segmenter needs at least two classes")
    if given and len(given) <= highest:
        raise DataError(f"the masks hold values up to {highest}, but --labels names {len(given)}")
    return given or [str(index) for index in range(highest + 1)]


# The task of each kind of truth, and how its classes are named.
KINDS = {
    str: ("classification", _frame_labels),
    Tags: (MULTI_LABEL, _frame_labels),
    Mask: ("segmentation", _mask_labels),
    Boxes: ("detection", _box_labels),
}
