"""Measure what labels earn, how a new class is learned, or what naming by track does."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from evaluation.footage import shuffled
from evaluation.teaching import operators, tracks
from evaluation.teaching.recording import Recording, in_murk
from m2a import Frame, Stream, load_model
from m2a.cli import errors_as_one_line, positive
from m2a.data.labels import match_labels
from m2a.data.samples import Sample, find_samples
from m2a.errors import DataError
from m2a.media import read_image
from m2a.models.model import Model
from m2a.models.preprocessing import IMAGENET

STREAMS: dict[str, dict[str, Any]] = {
    "frozen": {"method": "source", "teaching": "on"},
    "without M2A": {"budget": 0},
    "default": {},
}
LABELS, FEW_LABELS, PAGE_LABELS, NEW_LABELS = (10, 30), (1, 3, 10, 30), (30, 90), 5
LEAST_FRAMES = 8  # of a track


def labels(model: Model, samples: list[Sample], murk: bool, draws: int) -> Iterator[str]:
    """Errors in percent."""
    recordings = {name: recorded(model, samples, murk, **own) for name, own in STREAMS.items()}
    for name, each in recordings.items():
        line = f"{name}: {each.error():.1f} untaught"
        for way in (operators.at_random, operators.as_asked):
            errors = (fmean(each.error(way(each, n, s)) for s in range(draws)) for n in LABELS)
            line += f"; {LABELS} {way.__name__} " + ", ".join(f"{error:.1f}" for error in errors)
        yield line
    usual = recordings["default"]
    for count in FEW_LABELS:
        taught = (operators.at_random(usual, count, seed, slips=True) for seed in range(draws))
        changes = [usual.error(memory) - usual.error() for memory in taught]
        yield f"{count} labels, a tenth wrong: {fmean(changes):+.2f}, at worst {max(changes):+.2f}"
    for count in PAGE_LABELS:
        held, widths = 0, []
        for seed in range(draws):
            memory, found = operators.as_on_the_page(usual, recordings["frozen"], count, seed)
            if found and found.served_interval:
                low, high = found.served_interval
                held += low <= 1 - usual.error(memory) / 100 <= high
                widths.append(100 * (high - low))
        yield f"{count} on the page: {held} of {draws} intervals hold, {fmean(widths):.0f} wide"


def species(model: Model, samples: list[Sample], murk: bool, draws: int) -> Iterator[str]:
    """The data has one class that the model lacks."""
    new = sorted({str(sample.truth) for sample in samples} - set(model.labels))
    if len(new) != 1:
        raise DataError(f"the model must lack one class of the data, and lacks {len(new)}")
    recording = recorded(model, samples, murk, own_classes=new)
    is_new = recording.truths == len(model.labels)
    rows, scored = is_new[: recording.half].nonzero()[:, 0].tolist(), is_new[recording.half :]

    def recalls(labelled: list[int]) -> list[float]:
        answers = recording.answers(recording.taught(recording.memory, labelled))
        right = (answers == recording.truths[recording.half :]).float()
        return [100 * float(right[part].mean()) for part in (scored, ~scored)]

    found = [recalls(Random(seed).sample(rows, NEW_LABELS)) for seed in range(draws)]
    recall, others = np.mean(found, 0)
    yield f"{new[0]}: recall {recall:.0f} %; the others lose {recalls([])[1] - others:.1f} points"


def naming(model: Model, samples: list[Sample], murk: bool, draws: int) -> Iterator[str]:
    """The data's table has a column `track`."""
    by_track = defaultdict[str, list[Sample]](list)
    for sample in samples:
        by_track[sample.columns["track"]].append(sample)
    chosen = [each for each in by_track.values() if len(each) >= LEAST_FRAMES]
    boxes, noise = tracks.TrueBoxes(), np.random.default_rng(0)
    card = tracks.TrueBoxesCard("true boxes", "detection", ["fish"], IMAGENET, boxes)
    stream, frozen = Stream(Model(card), classifier=model), Stream(model, method="source")
    last, by_box, by_crop = {}, [], []
    video = tracks.composed([[read_image(sample.path) for sample in each] for each in chosen])
    for number, (picture, boxes.shown) in enumerate(video):
        picture = in_murk(picture, noise) if murk else picture
        [found] = stream.predict(Frame(picture, number / tracks.FPS))
        named = sorted(found.boxes, key=lambda box: box.box[1] + box.box[3])
        for shown, box in zip(boxes.shown, named, strict=True):
            truth = chosen[shown.track][0].truth
            last[shown.track] = box.label != truth
            by_box.append(last[shown.track])
            by_crop.append(
                frozen.predict(picture.crop(shown.region), adapt=False)[0].label != truth
            )
    own = stream.stats.classifier
    assert own
    yield f"{len(chosen)} tracks, {len(by_crop)} boxes; frozen, crop by crop: {fmean(by_crop):.1%}"
    yield f"by track, at its end: {fmean(last.values()):.1%}; by box: {fmean(by_box):.1%}"
    learning = (own.forward_passes + own.backward_passes) / len(by_crop)
    yield f"passes a box: {own.frames / len(by_crop):.2f} to answer, {learning:.2f} to learn"


def recorded(model: Model, samples: list[Sample], murk: bool, **settings: Any) -> Recording:
    names = [*model.labels, *settings.get("own_classes", [])]
    indices, noise = match_labels((str(s.truth) for s in samples), names), np.random.default_rng(0)
    images = [read_image(sample.path) for sample in samples]
    if murk:
        images = [in_murk(each.resize(model.preprocessing.size[::-1]), noise) for each in images]
    return Recording.of(model, images, [indices[str(s.truth)] for s in samples], **settings)


@errors_as_one_line()
def main() -> None:
    parts = {part.__name__: part for part in (labels, species, naming)}
    parser = argparse.ArgumentParser(prog="python -m evaluation.teaching", description=__doc__)
    add = parser.add_argument
    add("part", choices=list(parts))
    add("--data", type=Path, required=True, help="class folders, or a CSV in camera order")
    add("--model", required=True, help="a classifier of those labels")
    add("--murk", action="store_true", help="put the frames in green, noisy water")
    add("--draws", type=positive, default=20, help="of each kind of labels (%(default)s)")
    add("--seed", type=int, default=0, help="of the order of class folders' images (%(default)s)")
    options = parser.parse_args()
    samples = find_samples(options.data)
    samples = samples if samples[0].columns else shuffled(samples, options.seed)
    for line in parts[options.part](
        load_model(options.model), samples, options.murk, options.draws
    ):
        print(line, flush=True)


if __name__ == "__main__":
    main()
