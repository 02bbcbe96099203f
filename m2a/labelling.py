"""Frames whose truth is known: they teach the stream, and tell its guard which model is better.

With a classifier behind a detector, labels are for that, so callers pass `labelled_part`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from m2a.cli import commas
from m2a.data.labels import match_labels
from m2a.errors import DataError
from m2a.frames import Frames
from m2a.guard.feedback import Better, Judgement, number_of, weigh
from m2a.guard.policy import serves_adapted
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.models.passes import HostWork, output_on_host
from m2a.state.stream import State, for_adapted, for_frozen
from m2a.teaching.examples import NO_CLASS, Examples, picture_key
from m2a.teaching.glimpses import Glimpses
from m2a.teaching.memory import Memory


@dataclass(frozen=True)
class FeedbackReport:
    frames: int
    adapted_correct: int  # both without teaching
    frozen_correct: int
    better: Better  # counting earlier feedback that still holds


def check_teachable(model: Model) -> None:
    if not model.task.is_teachable:
        raise DataError(
            f"one label for each frame needs a classifier, and this model is for {model.task.name}"
            "; set `review_frames`, and label those"
        )


def read_truths(memory: Memory, labels: Sequence[str | Sequence[str]]) -> list[set[int]]:
    """A multi-label classifier's label is a list of names, or has commas between them."""
    task, known = memory.model.task, set(memory.labels)

    def names_in(label: str | Sequence[str]) -> Sequence[str]:
        if isinstance(label, str):
            return [label] if task.one_class_per_frame or label in known else commas(label)
        if task.one_class_per_frame and len(label) != 1:
            raise DataError(f"a label must be one class's name, such as {memory.labels[0]!r}")
        return label

    names = list(map(names_in, labels))
    indices = match_labels(chain.from_iterable(names), memory.labels)
    return [{indices[name] for name in each} for each in names]


def apply_feedback(
    state: State, frames: Frames, truths: Sequence[Collection[int]], *, teach: bool = True
) -> HostWork[tuple[State, FeedbackReport]]:
    """Each truth is a frame's classes, as `read_truths` gives them."""
    model = state.memory.model
    if not frames:
        return state, FeedbackReport(0, 0, 0, weigh(state, [])[1])
    adapted = frozen = yield from _shown(state, frames, adapted=False)
    if not state.is_source:
        adapted = yield from _shown(state, frames, adapted=True)
    ours, theirs = (model.task.scoring.are_right(each.logits, truths) for each in (adapted, frozen))
    keys = list(map(picture_key, frames.pixels))
    outcomes = (ours.int() - theirs.int()).tolist()
    state, better = weigh(state, map(Judgement, keys, map(number_of, truths), outcomes))
    if teach:
        seen = Glimpses.of(model, adapted if serves_adapted(state) else frozen)
        state = replace(state, memory=state.memory.taught(Examples.labelled(seen, keys, truths)))
    return state, FeedbackReport(len(frames), int(ours.sum()), int(theirs.sum()), better)


def taken_back(state: State, frames: Frames) -> State:
    """Without the labels that `apply_feedback` had for these frames."""
    keys = list(map(picture_key, frames.pixels))
    state, _ = weigh(state, (Judgement(key, NO_CLASS, 0) for key in keys))
    return replace(state, memory=state.memory.taught(state.memory.examples[[]], keys))


def glimpse(state: State, frames: Frames) -> HostWork[Glimpses]:
    """As the stream would see them now. Nothing changes."""
    output = yield from _shown(state, frames, adapted=serves_adapted(state))
    return Glimpses.of(state.memory.model, output)


def _shown(state: State, frames: Frames, *, adapted: bool) -> HostWork[Output]:
    model = state.memory.model
    shown = for_adapted(state, frames) if adapted else for_frozen(model, state, frames)
    output: Output = yield output_on_host(model, shown, features=True)
    return replace(output, logits=output.logits.nan_to_num(0, 0, 0))
