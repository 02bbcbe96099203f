"""From evidence to action: serve the adapted model, fall back to the frozen one, or roll back."""

from collections.abc import Sequence
from dataclasses import replace

from m2a.base_settings import CoreSettings
from m2a.guard.signals import (
    MARGIN_LIMIT,
    class_collapse,
    count_shift,
    margin_drop,
    update_evidence,
)
from m2a.models.model import Model
from m2a.state.guard import Evidence, Feedback, GuardState
from m2a.state.monitor import Comparison
from m2a.state.stream import State

TRIAL_FRAMES = 64
PATIENCE_FRAMES = 320  # for doubtful weights to prove themselves while the frozen model answers
COLLAPSE_TO_RESUME = 0.6


def serves_adapted(state: State) -> bool:
    return state.method.adapts and not (state.guarded and (state.guard.doubtful or on_trial(state)))


def is_wary(state: State) -> bool:
    """Whether the guard doubts the adapted model, or is halfway to that."""
    evidence = state.guard.evidence
    signs = class_collapse(evidence)[0], count_shift(evidence), margin_drop(evidence)
    return state.guarded and (not serves_adapted(state) or max(signs) >= 1 / 2)


def on_trial(state: State) -> bool:
    """With BatchNorm, the adapted model differs before any step, so it is watched first."""
    unwatched = state.monitor.compared < TRIAL_FRAMES and not state.guard.feedback.overrules
    return len(state.statistics) > 0 and unwatched


def check(model: Model, state: State, comparison: Comparison) -> tuple[State, bool]:
    """The state with the guard's new verdict, and whether its weights were rolled back."""
    if not (state.guarded and state.learns):
        return state, False
    guard, logits = state.guard, (comparison.adapted, comparison.frozen)
    evidence = update_evidence(
        guard.evidence,
        model.task,
        *logits,
        batch_norm=model.has_batch_norm,
        one_view=state.camera.is_fixed,
    )
    guard, frame = replace(guard, evidence=evidence), state.answers.frames
    guard, roll_back = decide(guard, frame, state.settings, model.labels, model.task.counted)
    if roll_back:
        tensors = state.method.start(model, state.settings)
        state = replace(state, tensors=tensors, statistics=model.source_statistics, step=0)
    return replace(state, guard=guard), roll_back


def decide(
    guard: GuardState,
    frame: int,
    settings: CoreSettings,
    labels: Sequence[str],
    counted: str | None = "objects",
) -> tuple[GuardState, bool]:
    """The guard after new evidence, and whether the weights go back to the source."""
    if frame >= guard.feedback.until_frame:
        guard = replace(guard, feedback=Feedback())
    if guard.feedback.overrules:
        return guard, False
    evidence = guard.evidence
    collapse, index = class_collapse(evidence)
    collapse = collapse if settings.guards_with("takeover") else 0

    if not guard.doubtful:
        if collapse >= 1:
            reason = (
                f"{labels[index][:60]!r} has grown to {evidence.adapted_shares[index]:.0%} of the "
                f"answers, where the frozen model sees {evidence.frozen_shares[index]:.0%}."
            )
        elif count_shift(evidence) >= 1:
            reason = (
                f"The adapted model finds {evidence.adapted_count:.1f} {counted} in a frame, where "
                f"the frozen one finds {evidence.frozen_count:.1f}."
            )
        elif margin_drop(evidence) >= 1 and settings.guards_with("hesitation"):
            reason = (
                "The adapted model has become less decisive than the frozen one, and differs from "
                f"it on {evidence.disagreement:.0%} of its answers."
            )
        else:
            return guard, False
        guard = replace(guard, evidence=replace(evidence, margin_won=0.0), trying_since=frame)
        return guard.with_event("fell_back", frame, reason, doubtful=True), False

    if max(collapse, count_shift(evidence)) >= COLLAPSE_TO_RESUME:
        guard = replace(guard, evidence=replace(evidence, margin_won=0.0))
    elif evidence.margin_won >= MARGIN_LIMIT:
        reason = (
            "The adapted model is more decisive than the frozen one, and no class is taking over."
        )
        guard = replace(guard, evidence=replace(evidence, margin_lost=0.0))
        return guard.with_event("resumed", frame, reason, doubtful=False), False
    if frame - guard.trying_since < PATIENCE_FRAMES or not settings.guards_with("rollback"):
        return guard, False
    reason = "The adapted model didn't recover, so it starts again from the source weights."
    guard = replace(guard, evidence=Evidence.empty(len(labels)), trying_since=frame)
    return guard.with_event("rolled_back", frame, reason), True
