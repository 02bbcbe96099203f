"""Ways to label a recording's first half."""

from dataclasses import replace
from random import Random

from evaluation.teaching.recording import Recording
from m2a.review.accuracy import Accuracy
from m2a.review.labels import accuracy_of
from m2a.review.questions import question_for
from m2a.review.sample import ReviewFrame, Room, Sample
from m2a.review.teaching import Lessons, answers_now, was_asked_for, with_answers, with_passed
from m2a.teaching.asking import by_worth
from m2a.teaching.memory import Memory

KEPT_FRAMES = 300  # as `review_frames`
WRONG_EVERY = 10
ASKED_FOR_EACH_SAMPLED = 2


def at_random(recording: Recording, count: int, seed: int, *, slips: bool = False) -> Memory:
    """With `slips`, every tenth label of all draws together names another class."""
    random, classes = Random(seed), len(recording.memory.labels)
    rows = random.sample(range(recording.half), count)
    labels = recording.truths[rows].tolist()
    for place in range(count):
        if slips and (seed * count + place) % WRONG_EVERY == 0:
            labels[place] = (labels[place] + random.randrange(1, classes)) % classes
    return recording.taught(recording.memory, rows, labels)


def as_asked(recording: Recording, count: int, seed: int) -> Memory:
    pool = Random(seed).sample(range(recording.half), min(KEPT_FRAMES, recording.half))
    memory = recording.memory
    for _ in range(count):
        memory = recording.taught(memory, [pool.pop(by_worth(memory, recording.glimpses[pool])[0])])
    return memory


def as_on_the_page(
    recording: Recording, frozen: Recording, count: int, seed: int
) -> tuple[Memory, Accuracy | None]:
    """Through a review, with frames of its sample among those that are asked for."""
    memory, question = recording.memory, question_for(recording.memory.model)
    sample = _reviewed(recording, frozen, Random(seed))
    known = {frame.id: recording.glimpses[[frame.number]] for frame in sample.frames}
    for turn in range(1, count + 1):
        left = sorted((f for f in sample.frames if f.label is None), key=lambda frame: frame.id)
        asked = left[by_worth(memory, recording.glimpses[[frame.number for frame in left]])[0]]
        frame = asked if turn % (ASKED_FOR_EACH_SAMPLED + 1) else left[0]
        label = question.labels[recording.truths[frame.number]]
        is_asked = was_asked_for(sample, [asked.id], frame)
        frame = replace(frame, label=label, revision=1, asked=is_asked)
        sample = with_passed(sample.with_frame(frame), frame)
        memory = Lessons.of(question, sample, memory).taught_to(memory, known)
    sample = with_answers(sample, answers_now(memory, sample.labelled, known, None))
    return memory, accuracy_of(question, sample.frames)[0]


def _reviewed(recording: Recording, frozen: Recording, random: Random) -> Sample:
    model, sample = recording.memory.model, Sample()
    classes = (each.glimpses.classes[:, 0].tolist() for each in (recording, frozen))
    for number, (ours, theirs) in enumerate(zip(*classes, strict=True)):
        id, key = f"{random.getrandbits(64):016x}", random.random()
        answers = model.labels[ours], model.labels[theirs]
        frame = ReviewFrame(id, key, 0, model.fingerprint, "", *answers, ours != theirs)
        frame = replace(frame, number=number, classes={model.labels[ours]: ours})
        sample = replace(sample, seen=sample.seen.after(frame.disputed, 1))
        sample = replace(sample, frames=(*sample.frames, replace(frame, seen=sample.seen)))
    return sample.within(Room(KEPT_FRAMES))
