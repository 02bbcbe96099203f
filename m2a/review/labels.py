"""What a frame's label counts for: the accuracy, and the guard's feedback.

A model's classes may be renamed while its weights stay. Kept frames follow them by index.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from m2a.guard.feedback import Judgement, weigh
from m2a.results import Reading
from m2a.review.accuracy import Accuracy, measure
from m2a.review.questions import Question, names_in
from m2a.review.sample import DAY, ReviewFrame, Sample
from m2a.state.stream import State
from m2a.teaching.examples import key_of

ONLY_ASKED = (
    "No label counts for the accuracy yet, as all are of hard frames that were asked for. It takes "
    "some of the ordinary ones too."
)


def with_classes(question: Question, frame: ReviewFrame) -> ReviewFrame:
    """Note which class each of its names means, if they are all the served model's."""
    if not (question.gives_truth and fits(question, frame)):
        return frame
    labels = question.model.labels
    return replace(frame, classes={n: labels.index(n) for n in _names(frame) if n in labels})


def with_label(question: Question, frame: ReviewFrame, label: Reading | None) -> ReviewFrame:
    """The answers take the classes' present names, which are those of the label."""
    answers = renamed(question, replace(frame, label=None))
    return with_classes(question, replace(answers, label=label, held=label is None))


def renamed(question: Question, frame: ReviewFrame) -> ReviewFrame:
    """In the classes' present names.

    If the label's name has passed to another class, it may still say what the picture shows. That
    frame keeps the names that it was labelled in.
    """
    labels = question.model.labels
    if frame.model not in question.model.fingerprints:
        return frame
    new = {old: labels[i] for old, i in frame.classes.items() if old != labels[i]}
    if not new or any(name in new and name in labels for name in names_in(frame.label or [])):
        return frame
    pair = frame.guard_answers
    return replace(
        frame,
        served=_renamed(frame.served, new),
        frozen=_renamed(frame.frozen, new),
        label=frame.label and _renamed(frame.label, new),
        untaught=frame.untaught and _renamed(frame.untaught, new),
        answer=frame.answer and _renamed(frame.answer, new),
        guard_answers=pair and (_renamed(pair[0], new), _renamed(pair[1], new)),
        classes={new.get(name, name): index for name, index in frame.classes.items()},
    )


def fits(question: Question, frame: ReviewFrame) -> bool:
    """Whether it is the served model's, in the form of its task and the names of its classes."""
    if frame.model not in question.model.fingerprints or not _has_form(question, frame):
        return False
    return not question.gives_truth or all(n in question.labels for n in _names(frame))


def accuracy_of(question: Question, frames: Sequence[ReviewFrame]) -> tuple[Accuracy | None, str]:
    """With a sentence on why some labels don't count, if any don't."""
    labelled = [frame for frame in frames if frame.label is not None]
    own = [frame for frame in labelled if frame.model in question.model.fingerprints]
    if labelled and not own:
        return None, "No label counts for the accuracy yet, as none is of this model's answers."
    if own and not (own := [frame for frame in own if frame.passed or not frame.asked]):
        return None, ONLY_ASKED
    recent = [frame for frame in own if frame.time >= own[-1].time - DAY]
    counted = [frame for frame in recent if _has_form(question, frame)]
    reason = "they were given when this model had another task"
    # Frames of an earlier release can't follow a class. Leaving out only some would be a bias.
    if not all(frame.classes or fits(question, frame) for frame in counted):
        counted = [frame for frame in counted if frame.classes or not _names(frame)]
        reason = "their frames are from before the model's classes were renamed"
    left_out = len(recent) - len(counted)
    said = f"The accuracy doesn't count {left_out:,} of the labels, since {reason}."
    return measure(question, counted), said if left_out else ""


def with_feedback(question: Question, state: State, sample: Sample, frame: ReviewFrame) -> State:
    """From a frame that `fits`. A label that is changed or taken back replaces the earlier one."""
    if not (frame.guard_answers and frame.time >= sample.weights_since):
        return state
    outcome = 0
    if frame.label is not None:
        adapted, frozen = question.errors(*frame.guard_answers, frame.label)
        outcome = (adapted < frozen) - (adapted > frozen)
    label = json.dumps(frame.label, sort_keys=True)
    judged = Judgement(key_of(frame.id.encode()), key_of(label.encode()), outcome)
    return weigh(state, [judged])[0]


def _readings(frame: ReviewFrame) -> list[Reading]:
    label = [] if frame.label is None else [frame.label]
    return [frame.served, frame.now, frame.frozen, *label, *(frame.guard_answers or ())]


def _names(frame: ReviewFrame) -> list[str]:
    return [name for reading in _readings(frame) for name in names_in(reading)]


def _has_form(question: Question, frame: ReviewFrame) -> bool:
    return all(isinstance(reading, question.forms) for reading in _readings(frame))


def _renamed(reading: Reading, new: Mapping[str, str]) -> Reading:
    if isinstance(reading, dict):
        return {new.get(name, name): count for name, count in reading.items()}
    names = [new.get(name, name) for name in names_in(reading)]
    return names[0] if isinstance(reading, str) else names
