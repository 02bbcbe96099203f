"""Drift at a small fixed cost, where the budget pays for no frozen pass on frames as they came."""

from m2a.frames import evenly_spaced
from m2a.models.model import Model
from m2a.models.passes import HostWork, Shown, infer_to_host
from m2a.state.pending import PendingFrames
from m2a.state.stream import State
from m2a.values import replace

ONE_FRAME_IN = 32


def glance(model: Model, state: State, batch: PendingFrames) -> HostWork[State]:
    """It needs the frozen model's logits of frames as they came, which the answer may have."""
    frames, logits = batch.frames, batch.logits
    if state.equaliser.is_repairing or not (all(batch.by_frozen) or state.is_source):
        seen = state.camera.frames
        due = seen // ONE_FRAME_IN - (seen - len(batch)) // ONE_FRAME_IN
        if not due:
            return state
        frames = frames[evenly_spaced(due, len(frames))]
        logits = (yield infer_to_host(model, {"frozen": Shown(frames, model.source)}))["frozen"]
    if not frames:
        return state
    monitor = state.monitor.with_drift(frames, model.task.confidence(logits))
    return replace(state, monitor=monitor)
