"""A stream for Python callers: answer a batch, then learn from it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from m2a.images import ImageSource, read_image
from m2a.learning import random_generator
from m2a.masks import Masker
from m2a.methods import change_settings
from m2a.models.model import Model
from m2a.pipeline import predict_and_learn, predict_only
from m2a.runtime.runner import run_sync
from m2a.settings import Settings
from m2a.snapshot import read_snapshot, write_snapshot
from m2a.state.stream import State, initial_state, with_settings
from m2a.stats import Stats, stream_stats
from m2a.tasks import Prediction


class Stream:
    """One camera's adaptation. Keywords are `Settings`. Any number of streams can share a model."""

    def __init__(self, model: Model, **settings: Any) -> None:
        self.model = model
        self.state = initial_state(model, change_settings(Settings(), settings))

    def predict(
        self, images: Sequence[ImageSource], *, adapt: bool = True, top_k: int = 1
    ) -> list[Prediction]:
        """Answer from the weights as they are, then learn from the images."""
        model, preprocessing = self.model, self.model.preprocessing
        pictures = [read_image(image, least_side=preprocessing.least_side) for image in images]
        if not pictures:
            return []
        frames = torch.stack([preprocessing.frame(picture) for picture in pictures])
        if adapt:
            answer, self.state = run_sync(model, predict_and_learn(model, self.state, frames))
        else:
            answer = run_sync(model, predict_only(model, self.state, frames))
        return list(answer.read(model, [picture.info["size"] for picture in pictures], top_k))

    def change(self, **settings: Any) -> None:
        self.state = with_settings(self.model, self.state, settings)

    def reset(self) -> None:
        self.state = initial_state(self.model, self.state.settings)

    def save(self, path: str | Path) -> None:
        partial = Path(f"{path}.part")
        partial.write_bytes(write_snapshot(self.model, self.state))
        partial.replace(path)

    def restore(self, path: str | Path) -> None:
        self.state = read_snapshot(self.model, Path(path).read_bytes())

    @property
    def stats(self) -> Stats:
        return stream_stats(self.model, self.state)

    figures = stats  # its name in the first release


def masked_views(model: Model, state: State, frame: Tensor) -> list[Image.Image]:
    """One frame as the stream's next step would see it. Dropped tokens are shown at random."""
    masker = Masker(state.stages.tune(state.settings), random_generator(state), model.token_size)
    views = masker.views(model.preprocessing.normalise(state.stages.enhance(frame[None])))
    return [model.preprocessing.picture(view[0]) for view in views]
