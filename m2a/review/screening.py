"""Showing a batch's frames to the plain frozen model, and offering them to the sample."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from m2a.answer import Answer
from m2a.models.passes import Shown, Work, infer
from m2a.results import Reading
from m2a.review.labels import with_classes
from m2a.review.questions import Question, question_of
from m2a.review.sample import ReviewFrame, Room, Sample
from m2a.state.stream import State, for_adapted, for_frozen
from m2a.teaching.examples import picture_key

Pair = tuple[Reading, Reading]


@dataclass(frozen=True)
class Draw:
    row: int  # in the batch
    id: str
    key: float
    track: int | None = None


@dataclass(frozen=True)
class Kept:
    row: int
    frame: ReviewFrame
    frozen_logits: Tensor


def screen(
    state: State, answer: Answer, draws: Sequence[Draw], sample: Sample, room: Room, size: int
) -> Work[tuple[Sample, list[Kept]]]:
    """The new sample, and the frames that entered it, which the caller completes and puts back.

    `state` gave the answer, and `draws` are those whose keys are under the sample's
    `screening_chance`. Until a frame is encoded, it is taken to have `size` bytes.
    """
    model, chance, now = answer.model, sample.screening_chance, time.time()
    question, frames = question_of(state), answer.frames[[draw.row for draw in draws]]
    plain = (yield from infer(model, Shown(frames, model.source))).logits.cpu().nan_to_num(0, 0, 0)
    for draw, frozen in zip(draws, plain, strict=True):
        logits = answer.logits[draw.row], frozen
        readings = _read(question, answer, draw.row, *logits)
        frame = ReviewFrame(
            id=draw.id,
            key=draw.key,
            time=now,
            model=model.fingerprint,
            served_by=answer.served_by,
            served=readings[0],
            frozen=readings[1],
            disputed=question.is_disputed(readings, logits),
            bytes=size,
            number=max(state.answers.frames - len(answer.frames), 0) + draw.row,
            track=draw.track,
        )
        if answer.untaught is not None:
            framing = answer.frames.framings[draw.row]
            untaught = question.read(answer.untaught[draw.row], framing, answer.reporting)
            frame = replace(frame, untaught=untaught)
        sample = sample.offer(frame, chance, room)

    found = {frame.id: frame for frame in sample.frames}
    kept = [(draw, frozen) for draw, frozen in zip(draws, plain, strict=True) if draw.id in found]
    pairs = yield from _guard_answers(question, state, answer, [draw.row for draw, _ in kept])
    completed = []
    for (draw, frozen), pair in zip(kept, pairs, strict=True):
        picture = picture_key(answer.frames.pixels[draw.row])
        frame = replace(found[draw.id], guard_answers=pair, picture=picture)
        completed.append(Kept(draw.row, with_classes(question, frame), frozen))
    return sample, completed


def _guard_answers(
    question: Question, state: State, answer: Answer, rows: list[int]
) -> Work[Sequence[Pair | None]]:
    """The guard chooses between the adapted and the frozen model, both behind the equaliser."""
    model, count, by_adapted = answer.model, len(answer.frames), answer.served_by == "adapted"
    if not (rows and state.guarded and state.learns):
        return [None] * len(rows)
    if not question.gives_truth:  # the label ranks the two masks that were shown, and no others
        were_shown = by_adapted and not state.equaliser.is_repairing
        return [("served", "frozen") if were_shown else None] * len(rows)

    # With BatchNorm, an adapted answer depends on its whole batch.
    among = list(range(count)) if model.has_batch_norm and not by_adapted else rows
    frames = answer.frames[among]
    shown = for_frozen(model, state, frames) if by_adapted else for_adapted(state, frames, count)
    other = (yield from infer(model, shown)).logits.cpu().nan_to_num(0, 0, 0)
    pairs = (
        _read(question, answer, row, answer.output.logits[row], other[among.index(row)])
        for row in rows
    )
    return [pair if by_adapted else (pair[1], pair[0]) for pair in pairs]


def _read(question: Question, answer: Answer, row: int, first: Tensor, second: Tensor) -> Pair:
    framing, reporting = answer.frames.framings[row], answer.reporting
    return question.read(first, framing, reporting), question.read(second, framing, reporting)
