"""`m2a finetune`: from labelled frames to a folder that the server loads."""

import argparse
from contextlib import ExitStack, suppress
from dataclasses import replace

import torch
from rich.console import Console
from rich.progress import Progress

from m2a.cli import plain_console
from m2a.data.archives import unpacking
from m2a.data.tags import MULTI_LABEL
from m2a.errors import DataError, ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.fingerprints import backbone_fingerprint
from m2a.models.hardware import keep_freed_memory
from m2a.models.loading import DEFAULT_MODEL, find_calibration, is_fine_tuned, read_checkpoint
from m2a.tasks.base import Score
from m2a.train.arguments import DEFAULT_FOR_BOXES, parse_arguments
from m2a.train.boxes import DetectorTrainer
from m2a.train.calibrate import calibrate, with_features
from m2a.train.classes import ClassTrainer
from m2a.train.data import Data, prepare_data
from m2a.train.files import filling
from m2a.train.start import known_classes, labels_like, resize, with_new_head, with_trained_head


def main() -> None:
    options, console = parse_arguments(), plain_console()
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
            sets, val, options.group_by, options.labels, options.seed, console.print, options.task
        )
        console.print(
            f"{len(data.labels)} classes, {len(data.training)} frames to train on, "
            f"{len(data.validation)} to validate on"
        )
        with Progress(console=console, transient=True) as progress:
            checkpoint, setback = _train(data, options, progress)
    if setback and out.exists() and out.samefile(options.model):
        raise DataError(f"{setback} It is left as it was.")
    with filling(out) as scratch:
        checkpoint.save(scratch)
    if setback:
        console.print(f"{setback} Keep serving that one; the worse one is in {out}.")
    else:
        console.print(f"Serve it with: m2a serve --model {out}")


def _train(
    data: Data, options: argparse.Namespace, progress: Progress
) -> tuple[Checkpoint, str | None]:
    """With a warning if the model that it went on from was better."""
    console, detects = progress.console, data.task == "detection"
    trainer = DetectorTrainer if detects else ClassTrainer
    options.model = options.model or (DEFAULT_FOR_BOXES if detects else DEFAULT_MODEL)
    source, before = _read_source(options, console), None
    if source.task == MULTI_LABEL and data.task == "classification" and not options.task:
        console.print(f"{source.name} is {MULTI_LABEL}, and stays so. Each frame has one tag.")
        data = data.tagged().labelled(options.labels and data.labels, console.print)
    goes_on = source.task == data.task and not options.weights and is_fine_tuned(options.model)
    if goes_on or (detects and source.task == data.task):
        labels = labels_like(source, data) if goes_on and not options.labels else data.labels
        checkpoint = with_trained_head(source, labels, console.print)
        if goes_on and len(known_classes(source, labels)) == len(labels):
            before = trainer(checkpoint, options, progress).score(data.validation)
            console.print(f"before training: validation {before.name} {before.overall:.1f} %")
        resize(checkpoint, options.image_size)
    else:
        checkpoint = with_new_head(source, data, options.image_size)
    del source
    _calibrate(checkpoint, data, options.model, console)
    after = trainer(checkpoint, options, progress).train(data.training, data.validation)
    if checkpoint.calibration and data.clean:
        checkpoint.calibration = with_features(
            checkpoint.calibration, checkpoint, data.clean, console.print, options.device
        )
    features = checkpoint.calibration and checkpoint.calibration.features
    if features and features.fingerprint != backbone_fingerprint(checkpoint.network):
        console.print("For dpcore and paid, run `m2a calibrate --overwrite` on clean frames.")
    return checkpoint, _setback(before, after, options.model) if before else None


def _read_source(options: argparse.Namespace, console: Console) -> Checkpoint:
    source = read_checkpoint(options.model, options.weights)
    if not isinstance(source, Checkpoint):
        raise ModelError(f"{source.name} is ONNX, which can be served but not trained")
    if source.guessed:
        used = source.preprocessing
        console.print(f"{source.name}: {source.guessed}; using mean {used.mean}, std {used.std}.")
    return replace(source, guessed=None)


def _calibrate(checkpoint: Checkpoint, data: Data, source: str, console: Console) -> None:
    checkpoint.preprocessing = replace(checkpoint.preprocessing, crop=0.0)
    if not data.clean:
        console.print("Reviewed frames may be degraded, so the model isn't calibrated on them.")
        checkpoint.calibration = find_calibration(source, None)
        return
    with suppress(DataError):  # blank frames have no spectrum, which needn't stop the training
        checkpoint.calibration = calibrate(data.clean, checkpoint.preprocessing, console.print)


def _setback(before: Score, after: Score, source: str) -> str | None:
    gain = round(after.overall, 1) - round(before.overall, 1)
    if (gain if after.higher_is_better else -gain) >= 0:
        return None
    return (
        f"Training made it worse: validation {after.name} went from {before.overall:.1f} to "
        f"{after.overall:.1f} %. Try a lower --learning-rate, or more frames. The better model is "
        f"{source}."
    )
