"""Clean labelled images, replayed as they are or with generated corruptions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from evaluation.benchmarks.base import Domain, Frame, Reading, Selection, Truth, shuffled
from evaluation.box_truth import NO_BOXES, ONLY_BOXES, match_boxes
from evaluation.corruptions import CLEAN, corrupted_png
from evaluation.tag_truth import match_tags
from m2a.data.archives import without_scratch
from m2a.data.boxes import Boxes
from m2a.data.labels import match_labels
from m2a.data.layouts import choose_split
from m2a.data.masks import highest_class
from m2a.data.samples import Mask, Sample, find_samples, readable
from m2a.data.tags import Tags, why_multi_label
from m2a.errors import DataError


def read_folder(selection: Selection) -> Reading:
    selection = replace(selection, data=choose_split(selection.data))
    samples = find_samples(selection.data)
    if selection.data.is_dir() and isinstance(samples[0].truth, str):
        samples = shuffled(samples)  # class folders have no order but that of their classes
    return generate(selection, samples)


def generate(
    selection: Selection, samples: list[Sample], *, imagenet_crop: bool = False
) -> Reading:
    match = partial(
        truths_of,
        labels=selection.labels,
        detector=selection.detector,
        multi_label=selection.multi_label,
    )
    match(samples)  # a wrong class is refused, wherever it comes
    samples = samples[: selection.samples]
    require_files(samples)
    samples = readable(samples)
    truths = match(samples)
    if masks := [truth for truth in truths if isinstance(truth, Mask)]:
        highest_class(masks, len(selection.labels))
    domains = []
    for name in selection.corruptions:
        corrupt = partial(
            corrupted_png, corruption=name, severity=selection.severity, imagenet_crop=imagenet_crop
        )
        readers = (
            s.path.read_bytes if name == CLEAN else partial(corrupt, s.path) for s in samples
        )
        domains.append(Domain(name, list(map(Frame, readers, truths))))
    images = f"{len(samples):,} images of {without_scratch(str(selection.data))}"
    clean = set(selection.corruptions) == {CLEAN}
    return Reading(domains, images if clean else f"corruptions generated from {images}")


def truths_of(
    samples: Sequence[Sample],
    labels: Sequence[str],
    *,
    detector: bool = False,
    multi_label: bool = False,
) -> Sequence[Truth]:
    boxes = [sample.truth for sample in samples if isinstance(sample.truth, Boxes)]
    if detector != bool(boxes):
        raise DataError(NO_BOXES if detector else ONLY_BOXES)
    if boxes:
        return match_boxes(boxes, labels)
    if tagged := [(s.path, s.truth) for s in samples if isinstance(s.truth, Tags)]:
        if not multi_label:
            raise DataError(
                f"{why_multi_label(tagged)}, and the model gives one class; serve a multi-label "
                "model, such as `m2a finetune` trains on this data"
            )
        return match_tags([tags for _, tags in tagged], labels)
    truths = [sample.truth for sample in samples if isinstance(sample.truth, str | Mask)]
    indices = match_labels((truth for truth in truths if isinstance(truth, str)), labels)
    return [indices[truth] if isinstance(truth, str) else truth for truth in truths]


def require_files(samples: Sequence[Sample]) -> None:
    """Fail before an hour of replay rather than after it."""
    if missing := [sample.path for sample in samples if not sample.path.is_file()]:
        raise DataError(f"{len(missing)} listed images don't exist, the first being {missing[0]}")
