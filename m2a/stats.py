"""A stream's state in figures, for people and for metrics."""

from dataclasses import dataclass

from m2a.budget import step_cost
from m2a.guard.explain import GuardReport, explain
from m2a.models.model import Model
from m2a.state import State

MOST_CLASSES = 32  # with more, only the largest shares are given
LARGEST_SHARES = 10
BOOKKEEPING_BYTES = 48 << 10  # of a stream's Python objects, its history in the server included


@dataclass(frozen=True)
class Stats:
    step: int
    frames: int
    waiting_frames: int
    unlearned_frames: int
    rejected_updates: int
    trained_values: int
    step_cost: float  # the most passes that learning may take for a frame
    forward_passes: int  # of single frames, after their answers
    backward_passes: int
    distance: float  # from the source weights, relative to their size
    losses: dict[str, float]
    entropy: float | None
    class_shares: dict[str, float]
    dark_share: float
    adapted_confidence: float | None
    frozen_confidence: float | None
    agreement: float | None
    drift: float | None
    guard: GuardReport
    memory_bytes: int


def stream_stats(model: Model, state: State) -> Stats:
    intake, monitor = state.intake, state.monitor
    weights = state.method.weights(state.tensors).cpu().double()
    source = model.source_like(weights).cpu().double()
    classes = len(model.labels)
    shares, indices = intake.class_shares.topk(
        classes if classes <= MOST_CLASSES else LARGEST_SHARES
    )
    tensors = (
        *state.tensors.values(),
        state.statistics,
        *vars(intake.waiting).values(),
        *[intake.class_shares] * 8,  # the guard has seven of this size
    )
    return Stats(
        step=state.step,
        frames=intake.frames,
        waiting_frames=len(intake.waiting),
        unlearned_frames=intake.frames - len(intake.waiting) - state.learned_frames,
        rejected_updates=state.rejected_updates,
        trained_values=len(weights) if state.method.adapts else 0,
        step_cost=step_cost(state),
        forward_passes=state.forward_passes,
        backward_passes=state.backward_passes,
        distance=((weights - source).norm() / source.norm()).item(),
        losses=state.losses if state.learned_frames else {},
        entropy=intake.entropy if intake.frames else None,
        class_shares={
            model.labels[i]: share
            for i, share in zip(indices.tolist(), shares.tolist(), strict=True)
        },
        dark_share=intake.dark_share,
        adapted_confidence=monitor.adapted_confidence if monitor.compared else None,
        frozen_confidence=monitor.frozen_confidence if monitor.compared else None,
        agreement=monitor.agreement if monitor.compared else None,
        drift=monitor.drift,
        guard=explain(state),
        memory_bytes=BOOKKEEPING_BYTES + sum(tensor.nbytes for tensor in tensors),
    )
