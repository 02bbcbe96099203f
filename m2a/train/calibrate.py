"""`m2a calibrate`: the spectrum of clean frames, and a ViT's features of them."""

import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from statistics import mode

import torch
from pydantic import Field
from pydantic_settings import CliPositionalArg, CliSuppress
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor

from m2a.cli import parse_options
from m2a.data.archives import unpacking
from m2a.data.files import find_files, is_image, note_left_out
from m2a.data.samples import listed_images
from m2a.equaliser.calibration import FILE, LEAST_FRAMES, MOST_FRAMES, Calibration, SourceFeatures
from m2a.errors import DataError, ImageError
from m2a.frames import Frames
from m2a.media import read_image
from m2a.models.card import Card
from m2a.models.checkpoint import Checkpoint
from m2a.models.fingerprints import backbone_fingerprint
from m2a.models.loading import prepare_checkpoint
from m2a.models.model import Model
from m2a.models.passes import Shown, infer, run_sync
from m2a.models.preprocessing import Preprocessing
from m2a.train.files import check_new_file
from m2a.train.options import ModelCommand
from m2a.train.reports import say

FEW_FRAMES = 64
FEATURE_FRAMES = 300  # as many as DPCore's authors take
VIDEO_SUFFIXES = {
    ".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".264", ".h265", ".265", ".hevc", ".m2ts",
    ".m3u8", ".m4v", ".mjpeg", ".mjpg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf",
    ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m",
}  # fmt: skip

Clean = Path | Tensor  # an image, or a video's frame that is ready for the model


class Options(ModelCommand, cli_prog_name="m2a calibrate"):
    """Record what a model's clean frames are like, for the equaliser and for two baselines."""

    data: CliPositionalArg[Path] = Field(
        description="clean frames, labelled or not: a video, a folder, a zip, a CSV or COCO JSON"
    )
    out: Path | None = Field(None, description=f"the file; else the model's {FILE}")
    overwrite: bool = Field(False, description="replace an existing calibration")
    calibration: CliSuppress[None] = None


def main() -> None:
    options = parse_options(Options)
    beside_model = Path(options.model).is_dir() and not options.weights and not options.out
    out = Path(options.model, FILE) if beside_model else options.out or Path(FILE)
    check_new_file(out, FILE, options.overwrite)
    with unpacking(options.data) as data:
        images, videos = _clean_files(data)
        checkpoint = prepare_checkpoint(options.model, **options.model_arguments())
        clean: list[Clean] = [*images, *_video_frames(videos, checkpoint.preprocessing)]
        calibration = with_features(calibrate(clean, checkpoint.preprocessing), checkpoint, clean)
    out.parent.mkdir(parents=True, exist_ok=True)
    calibration.write(out)
    if calibration.frames < FEW_FRAMES:
        say(f"That is few frames. {FEW_FRAMES} or more varied ones give a steadier result.")
    use = "A server loads it as it starts." if beside_model else f"Serve with --calibration {out}"
    say(f"Wrote {out} from {calibration.frames} frames. {use}")


def calibrate(clean: Sequence[Clean], preprocessing: Preprocessing) -> Calibration:
    """From an even sample of the images."""
    frames, unreadable = _even_sample(clean, MOST_FRAMES, preprocessing)
    note_left_out(unreadable, "can't be read", say)
    sizes = [(frame.shape[1], frame.shape[2]) for frame in frames]  # a detector's may differ
    return Calibration.measure(frames, mode(sizes or [preprocessing.size]))


def with_features(
    calibration: Calibration, checkpoint: Card, clean: Sequence[Clean], device: str = "auto"
) -> Calibration:
    """With a ViT classifier's features of the images. No method needs another model's."""
    if not (isinstance(checkpoint, Checkpoint) and type(checkpoint.network) is VisionTransformer):
        return calibration
    frames, _ = _even_sample(clean, FEATURE_FRAMES, checkpoint.preprocessing)
    if len(frames) < LEAST_FRAMES:
        return calibration
    say(f"Measuring the model's features on {len(frames)} frames, for dpcore and paid.")
    model = Model(deepcopy(checkpoint), device, runtime="torch")
    shown = Shown(Frames.of(torch.stack(frames)), model.source)
    output = run_sync(model, infer(model, shown, features=True))
    assert output.features is not None
    features, classes = output.features, len(model.labels)
    confident = model.task.learning.entropy(output.logits) < math.log(classes) / 2 - 1
    if classes > 100 and confident.sum() >= FEW_FRAMES:  # as their authors do for ImageNet
        features = features[confident]
    std, mean = (part.double().round(decimals=5).tolist() for part in torch.std_mean(features, 0))
    measured = SourceFeatures(
        fingerprint=backbone_fingerprint(checkpoint.network), mean=mean, std=std
    )
    return calibration.model_copy(update={"features": measured})


def _even_sample(
    clean: Sequence[Clean], most: int, preprocessing: Preprocessing
) -> tuple[list[Tensor], list[Path]]:
    """The frames, and the files among them that can't be read."""
    count, frames, unreadable = min(len(clean), most), [], []
    for each in (clean[place * len(clean) // count] for place in range(count)):
        if isinstance(each, Tensor):
            frames.append(each)
            continue
        try:
            image = read_image(each, least_side=preprocessing.least_side)
            frames.append(preprocessing.frame(image))
        except ImageError:
            unreadable.append(each)
    return frames, unreadable


def _clean_files(data: Path) -> tuple[list[Path], list[Path]]:
    """The images and the videos."""
    if not data.exists():
        raise DataError(f"{data} doesn't exist")
    files = find_files(data) if data.is_dir() else [data]
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
    if videos == [data]:
        return [], videos
    videos = [path for path in videos if path.suffix.lower() != ".m3u8"]  # its segments are here
    images = [data] if is_image(data) else listed_images(data)
    if not images and not videos:
        raise DataError(f"{data} holds no images and no video")
    return images, videos


def _video_frames(paths: Sequence[Path], preprocessing: Preprocessing) -> list[Tensor]:
    """Evenly spaced over the recordings, as if they were played one after another."""
    if not paths:
        return []
    from m2a.media.video.recording import Recording  # which needs the `video` extra

    recordings, frames = [], list[Tensor]()
    for path in paths:
        try:
            recordings.append(Recording(path))
        except DataError as error:
            say(f"left out: {error}")
    total, played = sum(recording.length for recording in recordings), 0
    for recording in filter(lambda each: each.length, recordings):
        played += recording.length
        due = min(played * min(total, MOST_FRAMES) // total - len(frames), recording.length)
        frames += [preprocessing.frame(read_image(image)) for image in recording.sample(due)]
    return frames
