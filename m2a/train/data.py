"""From the user's folders to training samples, validation samples and class names."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from unicodedata import normalize

from m2a.data.boxes import Boxes
from m2a.data.files import Note
from m2a.data.labels import Spellings, class_key, match_labels
from m2a.data.layouts import choose_split, find_splits
from m2a.data.masks import highest_class
from m2a.data.review_export import is_export
from m2a.data.samples import CARLA_CLASSES, Mask, Sample, find_samples, readable
from m2a.data.tags import MULTI_LABEL, Tags, why_multi_label
from m2a.errors import DataError
from m2a.train.splits import split_by_group, split_off_ends, split_off_stretches

WHOLE_FRAME_TASKS = ("classification", MULTI_LABEL)


@dataclass(frozen=True)
class Data:
    task: str
    labels: list[str]
    training: list[Sample]
    validation: list[Sample]
    clean: list[Path] = field(default_factory=list)  # to calibrate on


def prepare_data(
    data: Path | list[Path],
    val: Path | None,
    group_by: str | None,
    labels: list[str] | None,
    seed: int,
    note: Note,
    task: str | None = None,
) -> Data:
    """`val` and `group_by` are for the first data set. Each further one holds out its own share."""
    first, *more = data if isinstance(data, list) else [data]
    labels = labels and [normalize("NFC", label) for label in labels]
    val = val and choose_split(val, ("val", "test"), note)
    training, validation, clean = [], [], list[Path]()
    for each in (first, *more):
        own = (val, group_by) if each is first else (None, None)
        kept, held_out = _split(each, *own, seed, note)
        training += kept
        validation += held_out
        clean = clean or ([] if is_export(each) else [sample.path for sample in kept])
    if not validation:
        raise DataError(f"{first} has too few images or groups to hold some out; give --val")
    tagged = [(s.path, s.truth) for s in training + validation if isinstance(s.truth, Tags)]
    if tagged and task == "classification":
        raise DataError(
            f"{why_multi_label(tagged)}; leave out --task, or give each image one class"
        )
    if tagged or task == MULTI_LABEL:
        training, validation = _tagged(training), _tagged(validation)
    if len({type(sample.truth) for sample in training + validation}) > 1:
        raise DataError(
            f"{' and '.join(map(str, filter(None, (first, *more, val))))} differ in their kind of "
            "labels: class labels, masks or boxes"
        )
    return replace(_with_labels(training, validation, labels, note), clean=clean)


def as_tags(data: Data, labels: list[str] | None, note: Note) -> Data:
    """Frames of one class each, for a multi-label model."""
    tagged = _with_labels(_tagged(data.training), _tagged(data.validation), labels, note)
    return replace(tagged, clean=data.clean)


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
    training: list[Sample], validation: list[Sample], labels: list[str] | None, note: Note
) -> Data:
    if isinstance(training[0].truth, Boxes):
        return Data(
            "detection", _box_labels(training, validation, labels, note), training, validation
        )
    if isinstance(training[0].truth, Tags):
        return Data(
            MULTI_LABEL, _tag_labels(training, validation, labels, note), training, validation
        )
    masks = [s.truth for s in training + validation if isinstance(s.truth, Mask)]
    if masks:
        return Data("segmentation", _mask_labels(masks, labels), training, validation)
    labels = _class_labels(training, validation, labels)
    trained = {class_key(str(sample.truth)) for sample in training}
    if untrained := [label for label in labels if class_key(label) not in trained]:
        note(f"No frames to train on for: {', '.join(untrained)}")
    return Data("classification", labels, training, validation)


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


def _class_labels(
    training: list[Sample], validation: list[Sample], given: list[str] | None
) -> list[str]:
    labels = given or sorted({class_key(str(s.truth)): str(s.truth) for s in training}.values())
    _require_known(((s.path, str(s.truth)) for s in training + validation), labels)
    if len(labels) < 2:
        raise DataError(f"the only class is {labels[0]!r}; a classifier needs at least two")
    return labels


def _tag_labels(
    training: list[Sample], validation: list[Sample], given: list[str] | None, note: Note
) -> list[str]:
    truths = [(s.path, s.truth) for s in training + validation if isinstance(s.truth, Tags)]
    columns = (name for classes in {tags.classes: 0 for _, tags in truths} for name in classes)
    labels = given or list(dict.fromkeys(map(Spellings().of, columns)))
    _require_known(((path, name) for path, tags in truths for name in tags.names), labels)
    trained = {class_key(name) for _, tags in truths[: len(training)] for name in tags.names}
    if not trained:
        raise DataError("none of the training frames has a tag")
    if untrained := [label for label in labels if class_key(label) not in trained]:
        note(f"No frames to train on for: {', '.join(untrained)}")
    return labels


def _require_known(labelled: Iterable[tuple[Path, str]], labels: list[str]) -> None:
    known = set(map(class_key, labels))
    for path, name in labelled:
        if class_key(name) not in known:
            raise DataError(
                f"{path} is labelled {name!r}, which isn't among the classes: {', '.join(labels)}"
            )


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


def _mask_labels(masks: list[Mask], given: list[str] | None) -> list[str]:
    if masks[0].carla:
        return given or list(CARLA_CLASSES)
    highest = highest_class(masks, len(given or ()))
    if highest == 0:
        raise DataError("the masks hold only class 0; a segmenter needs at least two classes")
    if given and len(given) <= highest:
        raise DataError(f"the masks hold values up to {highest}, but --labels names {len(given)}")
    return given or [str(index) for index in range(highest + 1)]
