"""The guard's verdict, for an operator."""

from dataclasses import dataclass

from m2a.guard.policy import on_trial
from m2a.guard.signals import class_collapse, count_shift, margin_drop
from m2a.state.guard import Event
from m2a.state.stream import State


@dataclass(frozen=True)
class GuardReport:
    verdict: str
    explanation: str
    signals: dict[str, float]  # each raises doubt at 1
    events: tuple[Event, ...]


def guard_report(state: State) -> GuardReport:
    guard, events = state.guard, state.guard.journal.events
    if not state.guarded:
        return GuardReport(
            "off", "Nothing checks this stream against the frozen model.", {}, events
        )
    if guard.doubtful:
        causes = [event.reason for event in events if event.kind in ("fell_back", "feedback")]
        sentences = ["The frozen model answers while adapting is tried again.", *causes[-1:]]
    elif not state.learns:
        sentences = ["This model doesn't learn, since it is ONNX or has no norm layers."]
    elif on_trial(state):
        sentences = ["The frozen model answers until the adapted one has been watched for a while."]
    else:
        sentences = ["The adapted model answers, and shows no sign of harm."]
    sentences += filter(
        None, [state.equaliser.explain(), *(stage.explain() for stage in state.stages)]
    )
    if guard.feedback.overrules:
        left = max(guard.feedback.until_frame - state.answers.frames, 0)
        sentences.append(f"Labelled feedback decides for {left} more frames.")
    signals = {
        "hesitation": margin_drop(guard.evidence),
        "takeover": class_collapse(guard.evidence)[0],
    }
    if guard.evidence.adapted_count or guard.evidence.frozen_count:
        signals["count_shift"] = count_shift(guard.evidence)
    verdict = "doubtful" if guard.doubtful else "healthy"
    return GuardReport(verdict, " ".join(sentences), signals, events)
