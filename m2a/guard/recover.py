"""From evidence to action: fall back to the frozen model, roll back, and resume."""

from collections.abc import Sequence
from dataclasses import replace

from m2a.guard.detect import MARGIN_LIMIT, hesitation, takeover
from m2a.guard.state import Evidence, Guard, Labelled
from m2a.settings import Settings

PATIENCE_FRAMES = 320  # for doubtful weights to prove themselves while the frozen model answers
TAKEOVER_TO_RESUME = 0.6


def judge(
    guard: Guard, frame: int, settings: Settings, labels: Sequence[str]
) -> tuple[Guard, bool]:
    """The guard after new evidence, and whether the weights go back to the source."""
    if frame >= guard.labelled.until_frame:
        guard = replace(guard, labelled=Labelled())
    if guard.labelled.overrules:
        return guard, False
    evidence = guard.evidence
    growth, index = (
        takeover(evidence, guard.murky) if settings.guards_with("takeover") else (0.0, 0)
    )
    if not guard.doubtful:
        if growth >= 1:
            reason = (
                f"{labels[index][:60]!r} has grown to {evidence.adapted_shares[index]:.0%} of the "
                f"answers, where the frozen model sees {evidence.frozen_shares[index]:.0%}."
            )
        elif hesitation(evidence) >= 1 and settings.guards_with("hesitation"):
            reason = (
                "The adapted model has become less decisive than the frozen one, and differs from "
                f"it on {evidence.disagreement:.0%} of its answers."
            )
        else:
            return guard, False
        evidence = replace(evidence, margin_won=0.0)
        return guard.noting(
            "fell_back", frame, reason, doubtful=True, trying_since=frame, evidence=evidence
        ), False
    if growth >= TAKEOVER_TO_RESUME:
        guard = replace(guard, evidence=replace(evidence, margin_won=0.0))
    elif evidence.margin_won >= MARGIN_LIMIT:
        reason = (
            "The adapted model is more decisive than the frozen one, and no class is taking over."
        )
        return guard.noting(
            "resumed", frame, reason, doubtful=False, evidence=replace(evidence, margin_lost=0.0)
        ), False
    if frame - guard.trying_since < PATIENCE_FRAMES or not settings.guards_with("rollback"):
        return guard, False
    reason = "The adapted model didn't recover, so it starts again from the source weights."
    return guard.noting(
        "rolled_back", frame, reason, trying_since=frame, evidence=Evidence.none(len(labels))
    ), True
