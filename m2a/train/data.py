"""From the user's folders to training samples, validation samples and class names."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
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
    training: list[Sample]
    validation: list[Sample]
    clean: list[Path]  # to calibrate on
    labels: list[str] = field(default_factory=list)

    @property
    def task(self) -> str:
        return KINDS[type(self.training[0].truth)][0]

    @property
    def truths(self) -> list[Any]:
        """Of the training frames, and then of the others."""
        return [sample.truth for sample in self.training + self.validation]

    def labelled(self, given: list[str] | None, note: Note) -> "Data":
        _, find_labels = KINDS[type(self.training[0].truth)]
        return replace(self, labels=find_labels(self, given, note))

    def tagged(self) -> "Data":
        """For a multi-label model, with a frame's class as its one tag."""
        return replace(self, training=_tagged(self.training), validation=_tagged(self.validation))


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
    data = Data(training, validation, clean)
    if task == MULTI_LABEL or Tags in map(type, data.truths):
        data = data.tagged()
    if len(set(map(type, data.truths))) > 1:
        given = " and ".join(map(str, filter(None, (*sets, val))))
        raise DataError(f"{given} differ in their kind of labels: class labels, masks or boxes")
    if task not in (None, data.task):
        raise DataError(f"{first} is laid out for {data.task}, not for {task}")
    return data.labelled(labels, note)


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
        if "train" not in splits:
            raise DataError(f"{data} has no train/ of labelled images; give the folder to train on")
        # The test split never chooses an epoch, so that a replay of it stays fair.
        data, val = splits["train"], val or (None if group_by else splits.get("val"))
        note(f"Training on {data}" + (f", and validating on {val}." if val else "."))
        if unused := [str(split) for split in splits.values() if split not in (data, val)]:
            note(f"Left for `m2a replay`: {', '.join(unused)}")
    samples = readable(find_samples(data, note), note, check_sizes=True)
    if val:
        return samples, readable(find_samples(val, note), note, check_sizes=True)
    if group_by:
        return split_by_group(samples, group_by, seed)
    doubt = "If the same scenes recur in the data, {} gives a truer figure."
    if isinstance(samples[0].truth, Boxes | Tags):
        note(f"Validating on a few stretches of the frames. {doubt.format('--val')}")
        return split_off_stretches(samples)
    if is_export(data):
        note(f"Adding {len(samples)} reviewed frames, and validating on the last of each class.")
    else:
        note(f"Validating on the last frames of each class. {doubt.format('--val or --group-by')}")
    return split_off_ends(samples)


def _frame_labels(data: Data, given: list[str] | None, note: Note) -> list[str]:
    """Classes are sorted, and tags keep the order of their columns."""
    truths, samples = data.tagged().truths, data.training + data.validation
    trained = {class_key(name): name for t in truths[: len(data.training)] for name in t.names}
    if not trained:
        raise DataError("none of the training frames has a tag")
    if data.task == MULTI_LABEL:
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


def _box_labels(data: Data, given: list[str] | None, note: Note) -> list[str]:
    """`--labels` orders a data set's classes, or names them if it has only numbers."""
    truths, cut = data.truths, len(data.training)
    named = {class_key(name): name for each in {t.classes: 0 for t in truths} for name in each}
    labels = given or list(named.values())
    indices = match_labels((box.label for truth in truths for box in truth.boxes), labels)
    trained = {indices[box.label] for truth in truths[:cut] for box in truth.boxes}
    if not trained or not any(truth.boxes for truth in truths[cut:]):
        raise DataError("the training frames and the validation frames both need some boxes")
    if untrained := [label for index, label in enumerate(labels) if index not in trained]:
        note(f"No boxes to train on for: {', '.join(untrained)}")
    return labels


def _mask_labels(data: Data, given: list[str] | None, note: Note) -> list[str]:
    masks = data.truths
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
