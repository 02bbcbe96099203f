"""Each feature's job, through the interface that its users have."""

import shutil
from copy import copy
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from evaluation.speed.features import inputs
from evaluation.speed.features.commands import run, serving
from evaluation.speed.features.costs import Feature, Job
from m2a.client import Client, RemoteStream
from m2a.media import encode_png
from m2a.media.frame import Frame
from m2a.models.loading import load_model
from m2a.models.model import Model
from m2a.stream import Stream
from m2a.teaching.memory import RECENT_FRAMES
from m2a.tracking.periods import HOUR
from m2a.tracking.tally import DAY

COUNTING: dict[str, Any] = {
    "enhance": "none",  # whose cost for each frame would hide that of the objects
    "lines": {"gate": [[0.5, 1], [0.5, 0]]},
    "zones": {"pen": [[0.2, 0.2], [0.8, 0.2], [0.8, 0.8], [0.2, 0.8]]},
}
OBJECTS = 20  # in a frame, where their number isn't what grows
FIRST_DAY = 20_000  # since 1970
REQUEST_FRAMES = 250
_seeds = count(1)


def count_recording(folder: Path, frames: int) -> Job:
    flags = ["--model", inputs.detector(folder, OBJECTS), "--every", 60]
    flags += ["--line", "gate=0.5,1,0.5,0", "--out", _emptied(folder / "counted")]
    return partial(run, "count", inputs.recording(folder, frames), *flags)


def count_objects(folder: Path, objects: int) -> Job:
    stream = Stream(_loaded(inputs.detector(folder, objects)), budget=0, **COUNTING)
    frames = _street(inputs.CROSSING_FRAMES)
    return lambda: sum(len(stream.predict(frame)) for frame in frames)


@cache
def read_counts(folder: Path, days: int) -> Job:
    (stream := serving(inputs.detector(folder, OBJECTS)).stream(f"days-{days}")).change(**COUNTING)
    for day in range(days):
        stream.predict(_street(8, (FIRST_DAY + day) * DAY))
    _save(stream)
    return partial(stream.counts, every=HOUR)


def teach_singly(folder: Path, labels: int) -> Job:
    stream, (images, names) = _running_stream(folder), inputs.labelled(labels)
    return lambda: list(map(stream.teach, images, names))


def teach_together(folder: Path, labels: int) -> Job:
    return partial(_running_stream(folder).teach, *inputs.labelled(labels))


def label_review(folder: Path, frames: int) -> Job:
    stream = _new_stream(folder, review_frames=frames)
    images, names = inputs.labelled(frames)
    for first in range(0, frames, REQUEST_FRAMES):
        stream.predict(images[first : first + REQUEST_FRAMES])
    _save(stream)

    def job() -> None:
        listed = stream.call("GET", "/review", {"limit": frames})["frames"]
        for frame, name in zip(listed, names, strict=True):
            stream.call("PUT", f"/review/{frame['id']}", json={"label": name})
        _save(stream)

    return job


def send_frames(folder: Path, frames: int) -> Job:
    files = [encode_png(image.resize((320, 240))) for image in inputs.labelled(frames)[0]]
    return partial(_new_stream(folder).predict, files)


def send_image(folder: Path, kilopixels: int) -> Job:
    image = inputs.photograph(1000 * kilopixels)
    return partial(_new_stream(folder).predict, image)


def finetune(folder: Path, images: int) -> Job:
    flags = ["--model", inputs.classifier(folder), "--device", "cpu", "--precision", "fp32"]
    flags += ["--epochs", 2, "--out", _emptied(folder / "tuned")]
    return partial(run, "finetune", inputs.class_folders(folder, images), *flags)


def replay(folder: Path, frames: int) -> Job:
    flags = ["--url", serving(inputs.classifier(folder)).url, "--corruptions", "none"]
    paths = ["--data", inputs.class_folders(folder, frames), "--out", _emptied(folder / "replayed")]
    return partial(run, "replay", "folder", "--method", "source", *flags, *paths)


def save_streams(folder: Path, streams: int) -> Job:
    """An operator's change is saved before its reply."""
    client, (images, _) = serving(inputs.classifier(folder)), inputs.labelled(1)
    _empty(client)
    for number in range(streams):
        client.stream(f"camera-{number}").predict(images)
    job = partial(client.call, "PATCH", "/streams", {"match": "camera-*"})
    job(json={"seed": next(_seeds)})  # so that no save of those frames is left to do
    return partial(job, json={"seed": next(_seeds)})


def save_labels(folder: Path, labels: int) -> Job:
    return partial(_taught_stream(folder, labels).save, folder / "snapshot")


def restore_labels(folder: Path, labels: int) -> Job:
    save_labels(folder, labels)()
    return partial(_running_stream(folder).restore, folder / "snapshot")


FEATURES = {
    "count-frames": Feature(count_recording, 300, least=10),
    "count-objects": Feature(count_objects, 20),
    "counts-days": Feature(read_counts, 30),
    "teach-singly": Feature(teach_singly, 30),
    "teach-together": Feature(teach_together, 100),
    "review-labels": Feature(label_review, 100),
    "client-frames": Feature(send_frames, 25),
    "client-kilopixels": Feature(send_image, 2074),  # 1080p
    "finetune-images": Feature(finetune, 500, least=30),
    "replay-frames": Feature(replay, 500, least=3),
    "save-streams": Feature(save_streams, 32),
    "save-labels": Feature(save_labels, 100),
    "restore-labels": Feature(restore_labels, 100),
}


@cache
def _loaded(path: Path) -> Model:
    return load_model(path, device="cpu", precision="fp32")


def _running_stream(folder: Path) -> Stream:
    return copy(_anchored(folder))


@cache
def _anchored(folder: Path) -> Stream:
    """It has seen enough frames to anchor a fit, as a camera's soon has."""
    stream = Stream(_loaded(inputs.classifier(folder)), budget=0)
    stream.predict([image.rotate(90) for image in inputs.labelled(RECENT_FRAMES)[0]])
    return stream


def _taught_stream(folder: Path, labels: int) -> Stream:
    (stream := _running_stream(folder)).teach(*inputs.labelled(labels))
    return stream


def _new_stream(folder: Path, **settings: Any) -> RemoteStream:
    _empty(client := serving(inputs.classifier(folder)))
    (stream := client.stream("camera")).change(**settings)
    return stream


def _empty(client: Client) -> None:
    for summary in list(client.streams()):
        client.stream(summary["stream"]).delete()


def _save(stream: RemoteStream) -> None:
    stream.change(seed=next(_seeds))


def _street(frames: int, start: float = 0) -> list[Frame]:
    return [Frame(inputs.street(n), start + n / inputs.FPS) for n in range(frames)]


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return folder
