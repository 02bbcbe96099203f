"""Keeping what a stream was taught in step with its review, and the review's accuracy honest."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

from m2a.results import Reading
from m2a.review.labels import renamed
from m2a.review.questions import Question, names_in
from m2a.review.sample import ReviewFrame, Sample
from m2a.teaching.classes import class_named
from m2a.teaching.examples import Examples
from m2a.teaching.glimpses import MOST_ROWS, Glimpses
from m2a.teaching.memory import Memory

Known = Mapping[str, Glimpses]  # one row each, by the frame's id


@dataclass(frozen=True)
class Lessons:
    """Where a stream's memory departs from its review's labels."""

    new: dict[str, set[int]]  # the classes of each label to teach, by its frame's id
    withdrawn: list[int]  # keys
    waiting: int  # labels from before the stream was told to forget

    @classmethod
    def of(
        cls, question: Question, sample: Sample, memory: Memory, stale: Container[str] = ()
    ) -> "Lessons":
        """The frames that are `stale` are taught again."""
        taught = memory.examples.by_key([k for f in sample.frames for k in _keys(f)])
        since = sample.forgotten_at.get(question.model.fingerprint, -1)
        indices = {name: index for index, name in enumerate(question.labels)}
        new, withdrawn, waiting = {}, [], 0
        newest_first = sorted(sample.frames, key=lambda frame: -frame.labelled_at)
        for place, frame in enumerate(newest_first):
            key, truth = example_key(frame.id), _truth(question, indices, frame)
            is_waiting = key not in taught and frame.labelled_at <= since
            if truth is not None and truth == taught.get(frame.picture) and not is_waiting:
                withdrawn.append(frame.picture)  # or that twin would vouch for it
            if truth == taught.get(key) and not (truth is not None and frame.id in stale):
                continue
            if truth is None:
                withdrawn.append(key)
            elif is_waiting:
                waiting += 1
            elif place < MOST_ROWS:
                new[frame.id] = truth
        return cls(dict(reversed(new.items())), withdrawn, waiting)

    def frames_to_see(self, sample: Sample, memory: Memory) -> list[ReviewFrame]:
        """The new ones, and then the labelled ones that don't teach, for the accuracy's sake."""
        new, taught = (
            [f for f in sample.frames if f.id in self.new],
            set(memory.examples.keys.tolist()),
        )
        others = (
            f for f in sample.labelled if f.id not in self.new and example_key(f.id) not in taught
        )
        return [*new, *others] if new or memory.fit else []

    def taught_to(self, memory: Memory, known: Known) -> Memory:
        """As far as their frames are `known`."""
        ids = [id for id in self.new if id in known]
        seen = Glimpses.empty(memory.model).joined([known[id] for id in ids])
        truths = [self.new[id] for id in ids]
        return memory.taught(
            Examples.labelled(seen, list(map(example_key, ids)), truths), self.withdrawn
        )


def example_key(id: str) -> int:
    """A track's key is its frame's id, so that the label finds the track."""
    return int(id.rpartition("-")[2][:12], 16)


def answers_now(
    memory: Memory, frames: Sequence[ReviewFrame], known: Known, threshold: float | None
) -> dict[str, Reading]:
    """What the taught stream would answer, were each frame's own label left out."""
    if not memory.fit:
        return {}
    rows = {key: row for row, key in enumerate(memory.examples.keys.tolist())}
    taught = {f.id: rows[key] for f in frames for key in _keys(f) if key in rows}
    others = [frame.id for frame in frames if frame.id in known and frame.id not in taught]
    seen = Glimpses.empty(memory.model).joined([known[id] for id in others])
    held_out = memory.fit.held_out[list(taught.values())].all_scores(len(memory.labels))
    read, labels = memory.model.task.soft.readings, memory.labels
    readings = read(held_out, labels, threshold) + read(memory.scores(seen), labels, threshold)
    return dict(zip([*taught, *others], readings, strict=True))


def suspects(memory: Memory) -> set[int]:
    """The keys of the labels that look mistaken."""
    return set(memory.examples.keys[memory.fit.are_suspect].tolist()) if memory.fit else set()


def with_answers(sample: Sample, answers: Mapping[str, Reading]) -> Sample:
    """Noted beside the labels, so that the accuracy needs nothing of the stream's state."""
    frames = tuple(
        frame if frame.answer == (now := answers.get(frame.id)) else replace(frame, answer=now)
        for frame in sample.frames
    )
    is_same = all(old is new for old, new in zip(sample.frames, frames, strict=True))
    return sample if is_same else replace(sample, frames=frames)


def was_asked_for(sample: Sample, asked: Sequence[str], frame: ReviewFrame) -> bool:
    """Whether it stands nearer the head of the last list for teaching than of the sample's."""
    if frame.revision:  # its first label has settled that
        return frame.asked
    open_ids = {each.id for each in sample.frames if each.label is None}
    ahead = [id for id in asked if id in open_ids]
    return frame.id in ahead and ahead.index(frame.id) <= sum(id < frame.id for id in open_ids)


def with_passed(sample: Sample, frame: ReviewFrame) -> Sample:
    """After a frame's first label. Those that the sample's order has now passed count for it too.

    Or else the sample would lack its hardest frames, just because they were labelled early.
    """
    is_complete = all(each.label is not None or each.displaced for each in sample.frames)

    def is_passed(each: ReviewFrame) -> bool:
        return each.asked > each.passed and (
            is_complete or (each.id < frame.id and not frame.asked)
        )

    frames = (replace(each, passed=True) if is_passed(each) else each for each in sample.frames)
    return replace(sample, frames=tuple(frames))


def _keys(frame: ReviewFrame) -> tuple[int, int]:
    """That which its picture has if it is sent to `/feedback` too, and its own."""
    return frame.picture, example_key(frame.id)


def _truth(question: Question, indices: dict[str, int], frame: ReviewFrame) -> set[int] | None:
    """None if it teaches nothing. An earlier model's label may spell its classes otherwise."""
    if not (
        frame.teaches
        and isinstance(frame.label, question.forms)
        and question.concerns(frame.served)
    ):
        return None
    names = names_in(renamed(question, frame).label or [])
    for name in set(names) - indices.keys():
        known = None if name.isdigit() else class_named(name, question.labels)
        indices[name] = -1 if known is None else indices[known]
    truth = {indices[name] for name in names}
    return None if -1 in truth else truth
