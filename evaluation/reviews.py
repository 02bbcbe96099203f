"""Simulate reviews of streams whose truth is known, to check the intervals that labels give."""

import argparse
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from rich.table import Column, Table

from evaluation.gauntlet.streams import TRIALS, Footage
from evaluation.scoring.classes import ClassScorer
from m2a import Stream, load_model
from m2a.cli import errors_as_one_line, plain_console, positive, some_of
from m2a.errors import DataError
from m2a.models.model import Model
from m2a.review.accuracy import Accuracy, Interval, measure
from m2a.review.questions import question_for
from m2a.review.sample import ReviewFrame, Room, Sample

STREAMS = ["clean", "noise", "blur", "fog", "contrast", "abrupt"]
BATCH_SIZE = 16
COLUMNS = ["served", "frozen", "disputed", "holds\nserved", "holds\nfrozen", "holds\ndifference"]
COLUMNS += ["width\nserved", "random\nalone", "width\ndifference", "random\nalone"]


class Outcome(NamedTuple):
    served: str
    frozen: str
    truth: str


def play(model: Model, footage: Footage, trial: str) -> list[Outcome]:
    """A default stream's answers and the frozen model's. Neither sees a label."""
    served, frozen, outcomes = Stream(model), Stream(model, method="source"), []
    frames = [frame for stage in TRIALS[trial](footage) for frame in stage.frames]
    for start in range(0, len(frames), BATCH_SIZE):
        batch = frames[start : start + BATCH_SIZE]
        images = [frame.read() for frame in batch]
        answers = served.predict(images), frozen.predict(images, adapt=False)
        for frame, ours, theirs in zip(batch, *answers, strict=True):
            outcomes.append(Outcome(ours.label, theirs.label, model.labels[frame.truth]))
    return outcomes


def review(model: Model, outcomes: Sequence[Outcome], room: Room, seed: int) -> Accuracy:
    """Sample the stream as a server does, and label all that is kept at its end."""
    keys, sample, chance = random.Random(seed), Sample(), 1.0
    for place, (served, frozen, _) in enumerate(outcomes):
        if (key := keys.random()) < chance:
            frame = ReviewFrame(
                str(place), key, 0, model.fingerprint, "adapted", served, frozen, served != frozen
            )
            sample = sample.offer(frame, chance, room)
            chance = sample.screening_chance
    labelled = [replace(frame, label=outcomes[int(frame.id)].truth) for frame in sample.frames]
    accuracy = measure(question_for(model), labelled)
    assert accuracy
    return accuracy


def check(model: Model, outcomes: Sequence[Outcome], labels: int, reviews: int) -> list[float]:
    """The figures under `COLUMNS`, as shares."""
    served = fmean(each.served == each.truth for each in outcomes)
    frozen = fmean(each.frozen == each.truth for each in outcomes)
    usual, random_alone = (
        [review(model, outcomes, room, seed) for seed in range(reviews)]
        for room in (Room(labels), Room(labels, disputed_share=0))
    )
    return [
        served,
        frozen,
        fmean(each.served != each.frozen for each in outcomes),
        fmean(_holds(each.served_interval, served) for each in usual),
        fmean(_holds(each.frozen_interval, frozen) for each in usual),
        fmean(_holds(each.difference_interval, served - frozen) for each in usual),
        *(fmean(_width(each.served_interval) for each in way) for way in (usual, random_alone)),
        *(fmean(_width(each.difference_interval) for each in way) for way in (usual, random_alone)),
    ]


def _holds(interval: Interval | None, truth: float) -> bool:
    return interval is not None and interval[0] <= truth <= interval[1]


def _width(interval: Interval | None) -> float:
    return interval[1] - interval[0] if interval else 1


@errors_as_one_line()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evaluation.reviews", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="a CSV of path,label in camera order")
    add("--model", required=True, help="a classifier of those labels")
    add("--streams", type=some_of(STREAMS), default=STREAMS, help=f"of {', '.join(STREAMS)} (all)")
    add("--frames", type=positive, default=3000, help="in each stream (%(default)s)")
    add("--labels", type=positive, default=100, help="in each review (%(default)s)")
    add("--reviews", type=positive, default=200, help="of each stream (%(default)s)")
    options = parser.parse_args()
    model = load_model(options.model)
    if not model.task.one_class_per_frame:
        raise DataError("reviews are simulated for a classifier")
    footage = Footage(options.data, ClassScorer(model.labels), options.frames, "usual", seed=1)
    title = f"{options.reviews} reviews of {options.labels} labels, in %"
    table = Table("stream", *(Column(name, justify="right") for name in COLUMNS), title=title)
    for name in options.streams:
        figures = check(model, play(model, footage, name), options.labels, options.reviews)
        table.add_row(name, *(f"{100 * figure:.1f}" for figure in figures))
    plain_console().print(table)


if __name__ == "__main__":
    main()
