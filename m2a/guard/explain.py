"""The guard's verdict, for an operator."""

from dataclasses import dataclass

from m2a.guard.detect import hesitation, takeover
from m2a.guard.state import Event
from m2a.state import State

NOTABLE_BLANKS = 4


@dataclass(frozen=True)
class GuardReport:
    verdict: str
    explanation: str
    signals: dict[str, float]  # each raises doubt at 1
    events: tuple[Event, ...]


def explain(state: State) -> GuardReport:
    guard = state.guard
    if not state.guarded:
        return GuardReport(
            "off", "Nothing checks this stream against the frozen model.", {}, guard.journal.events
        )
    if guard.doubtful:
        causes = [e.reason for e in guard.journal.events if e.kind in ("fell_back", "feedback")]
        sentences = ["The frozen model answers while adapting is tried again.", *causes[-1:]]
    elif state.on_trial:
        sentences = ["The frozen model answers until the adapted one has been watched for a while."]
    else:
        sentences = ["The adapted model answers, and shows no sign of harm."]
    if guard.murky and not (guard.doubtful or state.on_trial):
        sentences.append("The frames are murky, so their contrast is restored for it.")
    if guard.labelled.overrules:
        left = max(guard.labelled.until_frame - state.intake.frames, 0)
        sentences.append(f"Labelled feedback decides for {left} more frames.")
    if guard.blank_in_a_row >= NOTABLE_BLANKS:
        sentences.append(
            f"The last {guard.blank_in_a_row} frames were blank or repeated, so learning is paused."
        )
    return GuardReport(
        verdict="doubtful" if guard.doubtful else "healthy",
        explanation=" ".join(sentences),
        signals={
            "hesitation": hesitation(guard.evidence),
            "takeover": takeover(guard.evidence, guard.murky)[0],
        },
        events=guard.journal.events,
    )
