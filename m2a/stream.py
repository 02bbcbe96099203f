"""A stream for Python callers: answer a batch, then learn from it."""

import os
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from PIL import Image

from m2a import pipeline
from m2a.arguments import check_options, checked_path, listed_labels, named, shown
from m2a.errors import ArgumentError, SnapshotError, file_error
from m2a.files import write_whole
from m2a.frames import Frames
from m2a.labelling import (
    FeedbackReport,
    apply_feedback,
    check_teachable,
    glimpse,
    read_truths,
    taken_back,
)
from m2a.media import AnyImage, read_image
from m2a.media.frame import LATEST_TIME, Frame
from m2a.media.video import frames_of, open_video
from m2a.media.video.pacing import Pacer
from m2a.media.video.trust import Trust
from m2a.models.hardware import one_torch_thread
from m2a.models.model import Model
from m2a.models.passes import run_sync
from m2a.naming.crops import cut
from m2a.settings import Settings
from m2a.state.snapshot import read_snapshot, write_snapshot
from m2a.state.stream import initial_state, with_settings, with_tracks_of
from m2a.teaching.asking import by_worth
from m2a.tracking.tally import Span
from m2a.watch.stats import Stats, stream_stats


class Stream:
    """One camera's adaptation. Keywords are `Settings`. Any number of streams can share a model.

    A `classifier` names what the model, a detector, tracks.
    """

    def __init__(self, model: Model, *, classifier: Model | None = None, **settings: Any) -> None:
        _check_model("model", model)
        if classifier is not None:
            model = model.with_classifier(_check_model("classifier", classifier))
        self.model = model
        self.state = initial_state(model, Settings().changed(settings, model))
        self.counts = Counter[tuple[str, str, str]]()  # of crossings, by place, direction and label
        self.watched: list[Span] = []  # the time that the last tracked frames have covered

    def predict(
        self,
        images: "AnyImage | Frame | Iterable[AnyImage | Frame]",
        *,
        adapt: bool = True,
        top_k: int = 1,
        **overrides: Any,
    ) -> list[Any]:
        """Answer from the weights as they are, then learn from the images.

        It returns a `Prediction` for each, or a detector's `Detections`. A `Frame` brings its time,
        and any other image is timed now. The keywords `roi` and `threshold` override those settings
        for this call.
        """
        check_options(adapt, top_k, overrides)
        model, settings = self.model, self.state.settings
        settings = replace(settings, **overrides) if overrides else settings
        wanted, roi, now = model.preprocessing, settings.roi, time.time()
        seen, times, are_timed = list[Any](), list[float](), True
        pictures = list[Callable[[], Image.Image]]()
        for name, each in named(images):
            image, taken = (each.image, each.time) if isinstance(each, Frame) else (each, now)
            if not (isinstance(taken, Real) and abs(taken) < LATEST_TIME):
                raise ArgumentError(f"a frame's time must be in seconds, not {shown(taken)}")
            if model.classifier:
                image = image.read() if hasattr(image, "read") else image  # a file gives it once
                image = (
                    deepcopy(image) if isinstance(images, Iterator) else image
                )  # it may reuse one
                pictures.append(partial(read_image, image, name))
            seen.append(wanted.read(image, name, roi))
            times.append(float(taken))
            are_timed &= isinstance(each, Frame)
        if not seen:
            return []
        frames = replace(wanted.batch(seen, times), are_timed=are_timed)
        # Beside frames to adapt to, those that are only predicted are test photos, unless tracked.
        watched = bool(adapt) or not self.state.answers.frames or (settings.tracks and are_timed)
        answering = pipeline.answer(
            model,
            self.state,
            frames,
            settings.reporting(model),
            adapt=adapt,
            watched=watched,
            waits=True,
            cut=lambda row, regions: cut(pictures[row](), regions),
        )
        spares_cores = model.backend.has_own_threads and model.labelled_part.backend.has_own_threads
        with one_torch_thread() if spares_cores else nullcontext():
            answer, state = run_sync(model, answering)
            if adapt:
                state = run_sync(model, pipeline.learn(model, state, answer.update))
        self.state = state
        if followed := answer.followed:
            self.counts.update((each.place, each.direction, each.label) for each in followed.events)
            self.watched = followed.watched
            if followed.warning:
                warnings.warn(followed.warning, stacklevel=2)
        return [answer.result(row, int(top_k)) for row in range(len(frames))]

    def follow(
        self,
        source: str | PathLike[str],
        fps: float | None = None,
        *,
        recorded_fps: float | None = None,
    ) -> Iterator[tuple[Frame, Any]]:
        """A video's frames with their predictions. Without `fps`, tracks get what they need."""
        pacer = Pacer()
        paced = pacer if fps is None else None
        for frame in frames_of(open_video(source, fps, recorded_fps, Trust(), paced)):
            [prediction] = self.predict(frame)
            pacer.seconds = getattr(prediction, "next_frame_seconds", None)
            yield frame, prediction

    def teach(self, images: "AnyImage | Iterable[AnyImage]", labels: Any) -> FeedbackReport:
        """Learn at once from a label for each image: a class's name or index, or a list of tags.

        With a `classifier`, the images are crops. An image that is taught again takes its new
        label, and None takes its label back.
        """
        part, frames = self.state.labelled_part, self._labelled_frames(images)
        labels = listed_labels(labels, len(frames), part.memory.model.task.one_class_per_frame)
        rows = [row for row, label in enumerate(labels) if label is not None]
        truths = read_truths(part.memory, [labels[row] for row in rows])
        part = taken_back(part, frames[[row for row, each in enumerate(labels) if each is None]])
        part, report = run_sync(part.memory.model, apply_feedback(part, frames[rows], truths))
        self.state = self.state.with_labelled_part(part)
        return report

    def ask(self, images: Iterable[AnyImage]) -> list[int]:
        """The images' places in the list, by how much a label of each would teach."""
        part, frames = self.state.labelled_part, self._labelled_frames(images)
        return by_worth(part.memory, run_sync(part.memory.model, glimpse(part, frames)))

    def add_class(self, name: str) -> None:
        """A class of this stream's own, which labels may then name."""
        self.change(own_classes=[*self.settings.own_classes, name])

    def _labelled_frames(self, images: Any) -> Frames:
        model, is_crop = self.state.labelled_part.memory.model, bool(self.model.classifier)
        check_teachable(model)
        roi, wanted, seen = None if is_crop else self.settings.roi, model.preprocessing, []
        for name, each in named(images):
            image = each.image if isinstance(each, Frame) else each
            if is_crop:
                seen.append(wanted.see(read_image(image, name), None, crop=False))
            else:
                seen.append(wanted.read(image, name, roi))
        if not seen:
            raise ArgumentError("images must be one image or more")
        return wanted.batch(seen, [time.time()] * len(seen))

    @property
    def settings(self) -> Settings:
        return self.state.settings

    def change(self, **settings: Any) -> None:
        changed = self.settings.changed(settings, self.model)
        self.state = with_settings(self.model, self.state, changed)

    def unset(self, *names: str) -> None:
        """These settings follow their defaults again."""
        self.state = with_settings(self.model, self.state, self.settings.unset(names, self.model))

    def reset(self) -> None:
        self.state = initial_state(self.model, self.state.settings)

    def save(self, path: str | Path) -> None:
        file = checked_path(path)
        try:
            os.stat(f"{file.parent}/")  # or else a mistyped folder would be made
            write_whole(file, write_snapshot(self.model, self.state))
        except OSError as error:
            raise file_error(error, "save the snapshot", path) from error

    def restore(self, path: str | Path) -> None:
        """A stream that has been tracking keeps its own tracks, so that nothing counts again."""
        try:
            state = read_snapshot(self.model, checked_path(path).read_bytes())
        except OSError as error:
            raise file_error(error, "read the snapshot", path) from error
        except SnapshotError as error:
            raise type(error)(f"{path}: {error}") from error
        self.state = with_tracks_of(state, self.state) if self.state.tracker.frames else state

    @property
    def stats(self) -> Stats:
        return stream_stats(self.model, self.state)


def _check_model(name: str, model: object) -> Model:
    if not isinstance(model, Model):
        raise ArgumentError(f"{name} must be what m2a.load_model(…) returns, not {shown(model)}")
    return model
