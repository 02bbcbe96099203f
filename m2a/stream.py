"""A stream: answer a batch, then learn from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from PIL import Image
from torch import Tensor

from m2a.guard.continuity import Continuity, in_context
from m2a.images import ImageSource, read_image
from m2a.intake import Answered
from m2a.learning import can_step_first, is_due, learning, random_of, stepping_first
from m2a.masks import Masker
from m2a.methods import change_settings
from m2a.models.model import Model
from m2a.models.norms import Weights
from m2a.passes import Work, finish, infer
from m2a.settings import Settings
from m2a.snapshot import read_snapshot, write_snapshot
from m2a.state import State, adapted_weights, as_adapted, fresh, with_settings
from m2a.stats import Stats, stream_stats
from m2a.tasks import Prediction, Size

ServedBy = Literal["adapted", "source"]


class Stream:
    """One camera's adaptation. Keywords are `Settings`. Any number of streams can share a model."""

    def __init__(self, model: Model, **settings: Any) -> None:
        self.model = model
        self.state = fresh(model, change_settings(Settings(), settings))

    def predict(
        self, images: Sequence[ImageSource], *, adapt: bool = True, top_k: int = 1
    ) -> list[Prediction]:
        """Answer from the weights as they are, then learn from the images."""
        pictures = [
            read_image(image, least_side=self.model.preprocessing.least_side) for image in images
        ]
        if not pictures:
            return []
        frames = torch.stack([self.model.preprocessing.frame(picture) for picture in pictures])
        if adapt:
            answer, self.state = finish(self.model, adapting(self.model, self.state, frames))
        else:
            answer = finish(self.model, answering(self.model, self.state, frames, adapt=False))
        return list(answer.read(self.model, [picture.info["size"] for picture in pictures], top_k))

    def change(self, **settings: Any) -> None:
        self.state = with_settings(self.model, self.state, settings)

    def reset(self) -> None:
        self.state = fresh(self.model, self.state.settings)

    def save(self, path: str | Path) -> None:
        partial = Path(f"{path}.part")
        partial.write_bytes(write_snapshot(self.model, self.state))
        partial.replace(path)

    def restore(self, path: str | Path) -> None:
        self.state = read_snapshot(self.model, Path(path).read_bytes())

    @property
    def figures(self) -> Stats:
        return stream_stats(self.model, self.state)


@dataclass(frozen=True)
class Answer:
    logits: Tensor  # as they are served, on the CPU
    own_logits: Tensor  # the model's, before any correction
    continuity: Continuity  # after these frames
    served_by: ServedBy
    step: int

    def read(self, model: Model, sizes: Sequence[Size], top_k: int) -> Iterator[Prediction]:
        for logits, size in zip(self.logits, sizes, strict=True):
            yield model.task.read(logits, model.labels, size, top_k)

    def probabilities(self) -> Tensor:
        """(frames, classes), as a mean over pixels where there are any."""
        return self.logits.softmax(1).reshape(*self.logits.shape[:2], -1).mean(2)


def serving(model: Model, state: State, frames: int) -> tuple[Weights, ServedBy]:
    if not state.method.adapts or state.on_trial or (state.guarded and state.guard.doubtful):
        return model.source, "source"
    return adapted_weights(state, frames), "adapted"


def answering(model: Model, state: State, frames: Tensor, *, adapt: bool = True) -> Work[Answer]:
    """Frames that won't be adapted to aren't part of the camera's sequence."""
    (weights, served_by), continuity = serving(model, state, len(frames)), state.intake.continuity
    if served_by == "adapted":
        own = (yield from infer(model, as_adapted(state, frames), weights)).cpu()
        logits = state.method.corrected(own)
        if adapt and state.guards_with("continuity") and logits.ndim == 2:
            logits, continuity = in_context(continuity, logits)
        if logits.isfinite().all():  # finite weights can still overflow
            return Answer(logits, own, continuity, "adapted", state.step)
    own = (yield from infer(model, frames, model.source)).cpu()
    return Answer(own, own, state.intake.continuity, "source", 0)


def taking(state: State, frames: Tensor, answer: Answer) -> State:
    """The state with these frames waiting to be learned from."""
    by_source = torch.full((len(frames),), answer.served_by == "source")
    keep = max(len(frames), state.settings.min_batch) if state.settings.budget == "auto" else None
    intake = state.intake.adding(
        Answered(frames, answer.own_logits, by_source), answer.logits, keep
    )
    return replace(state, intake=replace(intake, continuity=answer.continuity))


def adapting(model: Model, state: State, frames: Tensor) -> Work[tuple[Answer, State]]:
    """Answering and learning, for a caller that waits for both."""
    if can_step_first(state, len(frames)):
        after, logits = yield from stepping_first(model, state, frames)
        if logits.isfinite().all():
            answer = Answer(logits, logits, state.intake.continuity, "adapted", state.step)
            return answer, (yield from learning(model, taking(after, frames, answer), stepped=True))
    answer = yield from answering(model, state, frames)
    state = taking(state, frames, answer)
    return answer, (yield from learning(model, state)) if is_due(state) else state


def masked_views(model: Model, state: State, frame: Tensor) -> list[Image.Image]:
    """One frame as the stream's next step would see it."""
    masker = Masker(state.settings, random_of(state), model.token_size)
    views = masker.views(model.preprocessing.normalise(as_adapted(state, frame[None])))
    return [model.preprocessing.picture(view[0]) for view in views]
