"""Showing a batch's frames to the plain frozen model, and offering them to the sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from m2a.answering import Answer
from m2a.models.model import Model
from m2a.review.classes import with_classes
from m2a.review.questions import Question, Reading, question_for
from m2a.review.sample import ReviewFrame, Room, Sample
from m2a.runtime.passes import Work, infer
from m2a.state.stream import State, adapted_weights


@dataclass(frozen=True)
class Answered:
    """A batch, with the state that answered it."""

    state: State
    frames: Tensor
    aspects: Tensor
    answer: Answer
    threshold: float | None
    time: float

    @property
    def is_repaired(self) -> bool:
        return self.state.stages.equalise or self.state.stages.alter_frames


@dataclass(frozen=True)
class Draw:
    row: int  # in the batch
    id: str
    key: float


def screen(
    model: Model, batch: Answered, draws: Sequence[Draw], sample: Sample, room: Room, size: int
) -> Work[tuple[Sample, list[tuple[Draw, Tensor]]]]:
    """The new sample, and the frames that entered it, each with the frozen model's logits.

    `draws` are those whose keys are under the sample's `screening_chance`. Until a frame is
    encoded, it is taken to have `size` bytes.
    """
    question, answer, chance = question_for(model), batch.answer, sample.screening_chance
    rows = [draw.row for draw in draws]
    output = yield from infer(model, batch.frames[rows], model.source, batch.aspects[rows])
    plain = output.logits.cpu().nan_to_num(0, 0, 0)
    for draw, frozen in zip(draws, plain, strict=True):
        served = answer.logits[draw.row]
        frame = ReviewFrame(
            id=draw.id,
            key=draw.key,
            time=batch.time,
            model=model.fingerprint,
            served_by=answer.served_by,
            served=question.read(served, batch.threshold),
            frozen=question.read(frozen, batch.threshold),
            disputed=question.is_disputed(served, frozen, batch.threshold),
            bytes=size,
        )
        sample = sample.offer(frame, chance, room)
    found = {frame.id: frame for frame in sample.frames}
    kept = [(draw, frozen) for draw, frozen in zip(draws, plain, strict=True) if draw.id in found]
    pairs: Sequence[tuple[Reading, Reading] | None] = [None] * len(kept)
    if kept and batch.state.guarded and batch.state.learns:
        pairs = yield from _guard_answers(question, batch, [draw.row for draw, _ in kept])
    for (draw, _), pair in zip(kept, pairs, strict=True):
        frame = replace(found[draw.id], guard_answers=pair)
        sample = sample.with_frame(with_classes(question, frame))
    return sample, kept


def _guard_answers(
    question: Question, batch: Answered, rows: list[int]
) -> Work[Sequence[tuple[Reading, Reading] | None]]:
    """The guard chooses between the adapted and the frozen model, both behind the equaliser."""
    model, state, stages = question.model, batch.state, batch.state.stages
    by_adapted = batch.answer.served_by == "adapted"
    if not question.gives_truth:  # the label ranks the two masks that were shown, and no others
        return [("served", "frozen") if by_adapted and not batch.is_repaired else None] * len(rows)
    # With BatchNorm, an adapted answer depends on its whole batch.
    shown = list(range(len(batch.frames))) if model.has_batch_norm and not by_adapted else rows
    frames, weights = batch.frames[shown], adapted_weights(state, len(batch.frames))
    if by_adapted:
        frames, weights = stages.enhance_for_frozen(frames), stages.adjust_for_frozen(model.source)
    else:
        frames = stages.enhance(frames)
    output = yield from infer(model, frames, weights, batch.aspects[shown])
    other = output.logits.cpu()[[shown.index(row) for row in rows]]
    given, other = batch.answer.output.logits[rows], other.nan_to_num(0, 0, 0)
    pairs = zip(*((given, other) if by_adapted else (other, given)), strict=True)
    return [
        (question.read(a, batch.threshold), question.read(b, batch.threshold)) for a, b in pairs
    ]
