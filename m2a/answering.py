"""The parts of a frame's way up to its answer. `pipeline.py` puts them in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from m2a.guard.policy import serves_adapted
from m2a.images.roi import Roi
from m2a.models.model import Model, Output
from m2a.models.preprocessing import aspect_of
from m2a.runtime.passes import HostWork, Shown, Work, infer
from m2a.settings import Settings
from m2a.state.baseline import with_first_spectrum
from m2a.state.pending import PendingFrames
from m2a.state.stream import State, adapted_weights
from m2a.tasks import Framing


@dataclass(frozen=True)
class Answer:
    logits: Tensor  # as they are served, on the CPU
    output: Output  # the model's own, before any correction or smoothing
    served_by: Literal["adapted", "source"]
    step: int

    def read(
        self, model: Model, framings: Sequence[Framing], top_k: int, threshold: float | None
    ) -> Iterator[Any]:
        for logits, framing in zip(self.logits, framings, strict=True):
            yield model.task.answer(logits, model.labels, framing, top_k, threshold)


def seen_frame(
    model: Model, image: Image.Image, roi: Roi | None, *, crop: bool = True
) -> tuple[Tensor, Framing]:
    """What the model sees of an image from `read_image`. It sees all of a region, uncropped."""
    framing = Framing.of(image.info["size"], roi)
    return model.preprocessing.frame(framing.crop(image), crop=crop and roi is None), framing


def threshold_of(model: Model, settings: Settings) -> float | None:
    return model.threshold if settings.threshold is None else settings.threshold


def prepare(state: State, frames: Tensor) -> State:
    """The stages measure the frames. Pending ones are dropped if the new filter would ruin them."""
    stages = state.stages.prepare(frames)
    if stages.break_with(state.stages):
        state = replace(state, pending=state.pending[:0])
    return replace(state, stages=stages)


def predict(
    model: Model, state: State, frames: Tensor, aspects: Tensor | None = None
) -> HostWork[Answer]:
    """The adapted model's answer, or else the frozen one's."""
    stages = state.stages
    features = any(stage.reads_features for stage in stages)
    if serves_adapted(state):
        shown = Shown(stages.enhance(frames), adapted_weights(state, len(frames)), aspects)
        output = yield _output(model, shown, features)
        logits = state.method.corrected(output.logits)
        if logits.isfinite().all():  # finite weights can still overflow
            return Answer(logits, output, "adapted", state.step)
    output = yield _output(model, for_frozen(model, state, frames, aspects), features)
    return Answer(output.logits, output, "source", 0)


def for_frozen(model: Model, state: State, frames: Tensor, aspects: Tensor | None) -> Shown:
    stages = state.stages
    return Shown(stages.enhance_for_frozen(frames), stages.adjust_for_frozen(model.source), aspects)


def _output(model: Model, shown: Shown, features: bool) -> Work[Output]:
    output = yield from infer(model, shown.frames, shown.weights, shown.aspects, features=features)
    return output.cpu()


def smooth(state: State, answer: Answer) -> tuple[Answer, State]:
    if answer.served_by == "source" and state.stages.legacy:
        return answer, state
    logits, stages = state.stages.smooth(replace(answer.output, logits=answer.logits))
    return replace(answer, logits=logits), replace(state, stages=stages)


def enqueue(
    model: Model, state: State, frames: Tensor, answer: Answer, aspects: Tensor | None = None
) -> State:
    """The state with these frames pending. A stream that learns in spare time keeps its newest."""
    by_frozen = torch.full((len(frames),), answer.served_by == "source")
    if not model.preprocessing.keep_aspect:
        aspects = torch.empty(len(frames), 0)
    elif aspects is None:
        aspects = torch.full((len(frames),), aspect_of(frames))
    new = PendingFrames(frames, answer.output.logits, by_frozen, aspects)
    pending, answers = state.pending + new, state.answers.update(model.task, new, answer.logits)
    if state.settings.budget == "auto":
        pending = pending[-max(len(frames), state.settings.min_batch) :]
    return with_first_spectrum(model, replace(state, pending=pending, answers=answers))
