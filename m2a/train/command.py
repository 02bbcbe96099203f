"""`m2a finetune`: from labelled frames to a folder that the server loads."""

import argparse
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import torch

from m2a.cli import names, positive
from m2a.data.archives import unpacking
from m2a.data.tags import MULTI_LABEL
from m2a.errors import DataError, ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.fingerprints import backbone_fingerprint
from m2a.models.hardware import keep_freed_memory
from m2a.models.loaders.by_name import is_fine_tuned
from m2a.models.loading import DEFAULT_MODEL, find_calibration, read_checkpoint
from m2a.models.preprocessing import parse_size
from m2a.tasks import TASKS
from m2a.tasks.base import Score
from m2a.train.boxes import DetectorTrainer
from m2a.train.calibrate import calibrate, with_features
from m2a.train.classes import ClassTrainer
from m2a.train.data import Data, prepare_data
from m2a.train.files import filling
from m2a.train.reports import say
from m2a.train.start import known_classes, labels_like, resize, with_new_head, with_trained_head

DEFAULT_FOR_BOXES = "facebook/dinov2-small"


def _parse_arguments() -> argparse.Namespace:
    description = "Train a model on your own labelled frames, and write a folder to serve."
    parser = argparse.ArgumentParser(prog="m2a finetune", description=description)
    add = parser.add_argument
    add("data", type=Path, help="class folders, a CSV, images/ and masks/, COCO, YOLO or VOC")
    add("more", type=Path, nargs="*", help="more data to train on, such as a review's export")
    add("--out", type=Path, required=True, help="folder to write")
    add("--overwrite", action="store_true", help="replace the model in an existing --out")
    add("--model", help=f"a name or a folder ({DEFAULT_MODEL}, or for boxes {DEFAULT_FOR_BOXES})")
    add("--weights", type=Path, help="your own state dict for the architecture in --model")
    add("--task", choices=list(TASKS), help="by default, what the data's layout implies")
    add("--image-size", type=parse_size, help="N or WIDTHxHEIGHT (the model's, or 448 for boxes)")
    add("--head-only", action="store_true", help="train only the head, on cached features")
    add("--labels", type=names, help="class names in index order: a,b,c or a file of lines")
    held_out = parser.add_mutually_exclusive_group().add_argument
    held_out("--val", type=Path, help="validation data, laid out like the training data")
    held_out("--group-by", metavar="COLUMN", help="a column, or `folder`, whose groups stay whole")
    add("--epochs", type=positive, default=100, help="at most (%(default)s)")
    add("--patience", type=positive, default=10, help="epochs without progress (%(default)s)")
    add("--batch-size", type=positive, help="32, or 4 for masks and boxes")
    add("--learning-rate", type=float, help="1e-4, or 1e-3 with --head-only, except for boxes")
    add("--seed", type=int, default=0)
    add("--device", default="auto")
    add("--precision", default="auto", choices=["auto", "bf16", "fp32"])
    return parser.parse_args()


def main() -> None:
    options = _parse_arguments()
    out = options.out
    if out.is_file() or (out.exists() and any(out.iterdir()) and not options.overwrite):
        raise DataError(f"{out} exists; choose another --out, or pass --overwrite")
    out.parent.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    torch.manual_seed(options.seed)
    with ExitStack() as stack:
        sets = [stack.enter_context(unpacking(path)) for path in (options.data, *options.more)]
        val = options.val and stack.enter_context(unpacking(options.val))
        data = prepare_data(
            sets, val, options.group_by, options.labels, options.seed, say, options.task
        )
        say(
            f"{len(data.labels)} classes, {len(data.training)} frames to train on, "
            f"{len(data.validation)} to validate on"
        )
        checkpoint, setback = _train(data, options)
    if setback and out.exists() and out.samefile(options.model):
        raise DataError(f"{setback} It is left as it was.")
    with filling(out) as scratch:
        checkpoint.save(scratch)
    if setback:
        say(f"{setback} Keep serving that one; the worse one is in {out}.")
    else:
        say(f"Serve it with: m2a serve --model {out}")


def _train(data: Data, options: argparse.Namespace) -> tuple[Checkpoint, str | None]:
    """With a warning if the model that it went on from was better."""
    detects = data.task == "detection"
    trainer = DetectorTrainer if detects else ClassTrainer
    options.model = options.model or (DEFAULT_FOR_BOXES if detects else DEFAULT_MODEL)
    source, before = _read_source(options), None
    if source.task == MULTI_LABEL and data.task == "classification" and not options.task:
        say(f"{source.name} is {MULTI_LABEL}, and stays so. Each frame has one tag.")
        data = data.tagged().labelled(options.labels and data.labels, say)
    goes_on = source.task == data.task and not options.weights and is_fine_tuned(options.model)
    if goes_on or (detects and source.task == data.task):
        labels = labels_like(source, data) if goes_on and not options.labels else data.labels
        checkpoint = with_trained_head(source, labels)
        if goes_on and len(known_classes(source, labels)) == len(labels):
            before = trainer(checkpoint, options).validate(data.validation).score
            say(f"before training: validation {before.name} {before.overall:.1f} %")
        resize(checkpoint, options.image_size)
    else:
        checkpoint = with_new_head(source, data, options.image_size)
    del source
    _calibrate(checkpoint, data, options.model)
    after = trainer(checkpoint, options).train(data.training, data.validation).score
    if checkpoint.calibration and data.clean:
        checkpoint.calibration = with_features(
            checkpoint.calibration, checkpoint, data.clean, options.device
        )
    features = checkpoint.calibration and checkpoint.calibration.features
    if features and features.fingerprint != backbone_fingerprint(checkpoint.network):
        say("For dpcore and paid, run `m2a calibrate --overwrite` on clean frames.")
    return checkpoint, _setback(before, after, options.model) if before else None


def _read_source(options: argparse.Namespace) -> Checkpoint:
    source = read_checkpoint(options.model, options.weights)
    if not isinstance(source, Checkpoint):
        raise ModelError(f"{source.name} is ONNX, which can be served but not trained")
    if source.guessed:
        used = source.preprocessing
        say(f"{source.name}: {source.guessed}; using mean {used.mean}, std {used.std}.")
    return replace(source, guessed=None)


def _calibrate(checkpoint: Checkpoint, data: Data, source: str) -> None:
    checkpoint.preprocessing = replace(checkpoint.preprocessing, crop=0.0)
    if not data.clean:
        say("Reviewed frames may be degraded, so the model isn't calibrated on them.")
        checkpoint.calibration = find_calibration(source, None)
        return
    with suppress(DataError):  # blank frames have no spectrum, which needn't stop the training
        checkpoint.calibration = calibrate(data.clean, checkpoint.preprocessing)


def _setback(before: Score, after: Score, source: str) -> str | None:
    gain = round(after.overall, 1) - round(before.overall, 1)
    if (gain if after.higher_is_better else -gain) >= 0:
        return None
    return (
        f"Training made it worse: validation {after.name} went from {before.overall:.1f} to "
        f"{after.overall:.1f} %. Try a lower --learning-rate, or more frames. The better model is "
        f"{source}."
    )
