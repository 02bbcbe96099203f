"""ImageNet-C: `<corruption>/<severity>/<wnid>/*.JPEG`."""

from dataclasses import replace
from pathlib import Path

from evaluation.benchmarks.base import Reading, Selection, shuffled
from evaluation.benchmarks.folder import as_published, generate
from evaluation.corruptions import CORRUPTIONS
from evaluation.download import Archive
from m2a.data.samples import Sample, find_samples
from m2a.data.tables import read_list
from m2a.errors import DataError

PAPER_SAMPLES = 5000
ARCHIVES = (
    Archive(2235448, "noise.tar", "e80562d7f6c3f8834afb1ecf27252745", 22.6, CORRUPTIONS[:3]),
    Archive(2235448, "blur.tar", "2d8e81fdd8e07fef67b9334fa635e45c", 7.1, CORRUPTIONS[3:7]),
    Archive(2235448, "weather.tar", "33ffea4db4d93fe4a428c40a6ce0c25d", 12.8, CORRUPTIONS[7:11]),
    Archive(2235448, "digital.tar", "89157860d7b10d5797849337ca2e5c03", 7.8, CORRUPTIONS[11:]),
)


def read_imagenet_c(selection: Selection) -> Reading:
    if not selection.samples and not selection.ids:
        selection = replace(selection, samples=PAPER_SAMPLES)
    if not any((selection.data / name).is_dir() for name in CORRUPTIONS):
        return generate(selection, _samples(selection.data, selection.ids), imagenet_crop=True)

    def samples(name: str) -> list[Sample]:
        if not (folder := selection.data / name / str(selection.severity)).is_dir():
            raise DataError(
                f"{folder} is missing; unpack it there, or leave it out of --corruptions"
            )
        return _samples(folder, selection.ids)

    return as_published(selection, samples)


def _samples(folder: Path, ids: Path | None) -> list[Sample]:
    if ids is None:
        return shuffled(find_samples(folder))
    lines = [line.replace("\\", "/") for line in read_list(ids)]
    if wrong := [line for line in lines or [""] if "/" not in line]:
        raise DataError(f"each line of {ids} must be wnid/filename, and {wrong[0]!r} isn't")
    return [Sample(folder / line, line.split("/")[0]) for line in lines]
