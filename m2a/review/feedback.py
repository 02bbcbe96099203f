"""A reviewed frame's label, as feedback for the guard."""

import json

from m2a.guard.feedback import Judgement, short_hash, weigh
from m2a.review.questions import Question
from m2a.review.sample import ReviewFrame, Sample
from m2a.state.stream import State


def with_feedback(question: Question, state: State, sample: Sample, frame: ReviewFrame) -> State:
    """A label that is changed or taken back replaces what the earlier one said."""
    of_these_weights = frame.model in question.model.fingerprints
    if not (frame.guard_answers and of_these_weights and frame.time >= sample.weights_since):
        return state
    outcome = 0
    if frame.label is not None:
        adapted, frozen = question.errors(*frame.guard_answers, frame.label)
        outcome = (adapted < frozen) - (adapted > frozen)
    label = json.dumps(frame.label, sort_keys=True)
    judged = Judgement(short_hash(frame.id.encode()), short_hash(label.encode()), outcome)
    return weigh(state, [judged])[0]
