"""Clean labelled images, replayed as they are or with generated corruptions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evaluation.corruptions import CLEAN
from evaluation.footage import Stage, corrupted, existing, frames_of, shuffled
from evaluation.scoring.base import Scorer
from m2a.data.archives import without_scratch
from m2a.data.layouts import choose_split
from m2a.data.masks import Mask, highest_class
from m2a.data.samples import Sample, find_samples, readable


@dataclass(frozen=True)
class Selection:
    """What the user asked to replay, and the scorer of the model that will answer."""

    data: Path
    corruptions: Sequence[str]
    severity: int
    scorer: Scorer
    samples: int | None = None
    ids: Path | None = None


@dataclass(frozen=True)
class Reading:
    domains: list[Stage]
    origin: str  # for the output: published files, or generated ones
    published: bool = False


def read_folder(selection: Selection) -> Reading:
    selection = replace(selection, data=choose_split(selection.data))
    samples = find_samples(selection.data)
    if selection.data.is_dir() and isinstance(samples[0].truth, str):
        samples = shuffled(samples)  # class folders have no order but that of their classes
    return generate(selection, samples)


def generate(selection: Selection, samples: list[Sample], **how: bool) -> Reading:
    scorer, names = selection.scorer, selection.corruptions
    scorer.truths(samples)  # a wrong class is refused, wherever it comes
    frames = frames_of(readable(existing(samples[: selection.samples])), scorer)
    if masks := [frame.truth for frame in frames if isinstance(frame.truth, Mask)]:
        highest_class(masks, len(scorer.labels))
    domains = [Stage(name, corrupted(frames, name, selection.severity, **how)) for name in names]
    images = f"{len(frames):,} images of {without_scratch(str(selection.data))}"
    origin = images if set(names) == {CLEAN} else f"corruptions generated from {images}"
    return Reading(domains, origin)
