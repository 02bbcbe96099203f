"""Clean labelled images, replayed as they are or with generated corruptions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from evaluation.benchmarks.base import Domain, Frame, Reading, Selection, shuffled
from evaluation.corruptions import CLEAN, corrupted_png
from evaluation.scoring.base import Scorer
from m2a.data.archives import without_scratch
from m2a.data.layouts import choose_split
from m2a.data.masks import Mask, highest_class
from m2a.data.samples import Sample, find_samples, readable
from m2a.errors import DataError

Scene = tuple[Path, Any]  # a clean image, and its truth


def read_folder(selection: Selection) -> Reading:
    selection = replace(selection, data=choose_split(selection.data))
    samples = find_samples(selection.data)
    if selection.data.is_dir() and isinstance(samples[0].truth, str):
        samples = shuffled(samples)  # class folders have no order but that of their classes
    return generate(selection, samples)


def generate(selection: Selection, samples: list[Sample], imagenet_crop: bool = False) -> Reading:
    scorer, severity = selection.scorer, selection.severity
    scorer.truths(samples)  # a wrong class is refused, wherever it comes
    scenes = scenes_of(readable(_existing(samples[: selection.samples])), scorer)
    if masks := [truth for _, truth in scenes if isinstance(truth, Mask)]:
        highest_class(masks, len(scorer.labels))
    domains = [
        Domain(name, frames_of(scenes, name, severity, imagenet_crop))
        for name in selection.corruptions
    ]
    images = f"{len(scenes):,} images of {without_scratch(str(selection.data))}"
    clean = set(selection.corruptions) == {CLEAN}
    return Reading(domains, images if clean else f"corruptions generated from {images}")


def as_published(selection: Selection, samples: Callable[[str], list[Sample]]) -> Reading:
    """Of files that are corrupted already, given each domain's samples."""
    domains = [
        Domain(name, frames_of(scenes_of(samples(name)[: selection.samples], selection.scorer)))
        for name in selection.corruptions
    ]
    return Reading(domains, f"the published layout in {selection.data}", published=True)


def scenes_of(samples: Sequence[Sample], scorer: Scorer) -> list[Scene]:
    paths = (sample.path for sample in _existing(samples))
    return list(zip(paths, scorer.truths(samples), strict=True))


def frames_of(
    scenes: Sequence[Scene], corruption: str = CLEAN, severity: int = 1, imagenet_crop: bool = False
) -> list[Frame]:
    def read(path: Path) -> bytes:
        if corruption == CLEAN:
            return path.read_bytes()
        return corrupted_png(path, corruption, severity, imagenet_crop=imagenet_crop)

    return [Frame(partial(read, path), truth) for path, truth in scenes]


def _existing(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Fail before an hour of replay rather than after it."""
    if missing := [sample.path for sample in samples if not sample.path.is_file()]:
        raise DataError(f"{len(missing)} listed images don't exist, the first being {missing[0]}")
    return samples
