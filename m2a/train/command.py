"""Train a model on your own labelled frames, and write a folder that the server loads."""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from rich.console import Console
from rich.progress import Progress

from m2a.cli import plain_console
from m2a.data.archives import unpacked
from m2a.data.box_scores import load_scorer
from m2a.data.tags import MULTI_LABEL
from m2a.errors import DataError, ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.fingerprints import backbone_fingerprint
from m2a.models.hardware import choose_device, choose_precision, keep_freed_memory
from m2a.models.loading import DEFAULT_MODEL, find_calibration, is_fine_tuned, read_checkpoint
from m2a.models.networks import architecture_of
from m2a.models.vit import choose_attention
from m2a.tasks import TASKS
from m2a.tasks.base import Score
from m2a.train import reports
from m2a.train.arguments import DEFAULT_FOR_BOXES, add_arguments
from m2a.train.boxes import DetectorTrainer, box_score
from m2a.train.calibrate import calibrate, with_features
from m2a.train.data import Data, as_tags, prepare_data
from m2a.train.examples import Examples
from m2a.train.start import (
    detector_for,
    known_classes,
    labels_like,
    resize,
    with_new_head,
    with_trained_head,
)
from m2a.train.training import Trainer, Validation

DETECTOR_SIZE = (448, 448)  # on a classifier's backbone, whose own size would lose small objects

Trained = tuple[Checkpoint, Score | None, Score]  # with its validation before, if any, and after


def main() -> None:
    parser = argparse.ArgumentParser(prog="m2a finetune", description=__doc__)
    add_arguments(parser)
    run(parser.parse_args())


def run(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        given = [options.data, *getattr(options, "more", ())]
        sets = [unpacked(path, Path(scratch, str(place))) for place, path in enumerate(given)]
        _run(options, sets, options.val and unpacked(options.val, Path(scratch, "val")))


def _run(options: argparse.Namespace, sets: list[Path], val: Path | None) -> None:
    console, out = plain_console(), options.out
    if out.is_file() or (out.exists() and any(out.iterdir()) and not options.overwrite):
        raise DataError(f"{out} exists; choose another --out, or pass --overwrite")
    out.parent.mkdir(parents=True, exist_ok=True)
    keep_freed_memory()
    torch.manual_seed(options.seed)
    data = prepare_data(
        sets, val, options.group_by, options.labels, options.seed, console.print, options.task
    )
    if options.task not in (None, data.task):
        raise DataError(f"{options.data} is laid out for {data.task}, not for {options.task}")
    console.print(
        f"{len(data.labels)} classes, {len(data.training)} frames to train on, "
        f"{len(data.validation)} to validate on"
    )
    detects = data.task == "detection"
    options.model = options.model or (DEFAULT_FOR_BOXES if detects else DEFAULT_MODEL)
    checkpoint, before, after = (_train_detector if detects else _train_by_class)(
        data, options, console
    )
    setback = before and _setback(before, after, options.model)
    if setback and out.exists() and out.samefile(options.model):
        raise DataError(f"{setback} It is left as it was.")
    _save(checkpoint, out)
    if setback:
        console.print(f"{setback} Keep serving that one; the worse one is in {out}.")
    else:
        console.print(f"Serve it with: m2a serve --model {out}")


def _train_by_class(data: Data, options: argparse.Namespace, console: Console) -> Trained:
    source, before = _read_source(options, console), None
    if source.task == MULTI_LABEL and data.task == "classification" and not options.task:
        console.print(f"{source.name} is {MULTI_LABEL}, and stays so. Each frame has one tag.")
        data = as_tags(data, options.labels and data.labels, console.print)
    if source.task == data.task and not options.weights and is_fine_tuned(options.model):
        data = data if options.labels else replace(data, labels=labels_like(source, data))
        checkpoint = with_trained_head(source, data.labels, console.print)
        if len(known_classes(source, data.labels)) == len(data.labels):
            before = _validate(checkpoint, data, options, console)
        resize(checkpoint, options.image_size)
    else:
        checkpoint = with_new_head(source, data, options.image_size)
    del source
    _calibrate(checkpoint, data, options.model, console)
    found = _train(checkpoint, data, options, console)
    if checkpoint.calibration and data.clean:
        checkpoint.calibration = with_features(
            checkpoint.calibration, checkpoint, data.clean, console.print, options.device
        )
    features = checkpoint.calibration and checkpoint.calibration.features
    if features and features.fingerprint != backbone_fingerprint(checkpoint.network):
        console.print("For dpcore and paid, run `m2a calibrate --overwrite` on clean frames.")
    console.print(reports.by_class(found.tally, data))
    if TASKS[data.task].one_class_per_frame:
        console.print(reports.threshold_advice(found.confidences, found.right))
    return checkpoint, before, TASKS[data.task].scoring.score(found.tally)


def _train_detector(data: Data, options: argparse.Namespace, console: Console) -> Trained:
    load_scorer()  # a missing extra shows before the training
    source, before = _read_source(options, console), None
    going_on = source.task == data.task and not options.weights and is_fine_tuned(options.model)
    if going_on and not options.labels:
        data = replace(data, labels=labels_like(source, data))
    if source.task == data.task:
        checkpoint = detector_for(source, data.labels, console.print)
        resize(checkpoint, options.image_size)
    else:
        checkpoint = with_new_head(source, data, options.image_size or DETECTOR_SIZE)
    _calibrate(checkpoint, data, options.model, console)
    rate = options.learning_rate or 1e-4
    with _trainer(checkpoint, options, console) as usual:
        trainer = DetectorTrainer(replace(usual, learning_rate=rate), checkpoint, options.head_only)
        training, validation = trainer.examples(data.training), trainer.examples(data.validation)
        if going_on and len(known_classes(source, data.labels)) == len(data.labels):
            before = box_score(trainer.validate(validation))
            console.print(f"before training: validation AP {before.overall:.1f} %")
        tally = trainer.fit(training, validation)
    checkpoint.threshold = tally.best_threshold()
    console.print(reports.by_class_of_box(tally, checkpoint.labels, checkpoint.threshold))
    console.print(f"It counts best at a threshold of {checkpoint.threshold}, which is now its own.")
    return checkpoint, before, box_score(tally)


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


def _save(checkpoint: Checkpoint, out: Path) -> None:
    # Written beside its place and then moved, so that a failure leaves an earlier model whole.
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        checkpoint.save(Path(scratch))
        out.mkdir(exist_ok=True)
        for file in Path(scratch).iterdir():
            file.replace(out / file.name)


def _setback(before: Score, after: Score, source: str) -> str | None:
    gain = round(after.overall, 1) - round(before.overall, 1)
    if (gain if after.higher_is_better else -gain) >= 0:
        return None
    return (
        f"Training made it worse: validation {after.name} went from {before.overall:.1f} to "
        f"{after.overall:.1f} %. Try a lower --learning-rate, or more frames. The better model is "
        f"{source}."
    )


@contextmanager
def _trainer(
    checkpoint: Checkpoint, options: argparse.Namespace, console: Console
) -> Iterator[Trainer]:
    """It also readies the network for the device."""
    task, device = TASKS[checkpoint.task], choose_device(options.device)
    precision = choose_precision(device, options.precision)
    choose_attention(checkpoint.network.to(device).eval(), device, precision)
    with Progress(console=console, transient=True) as progress:
        yield Trainer(
            task=task,
            classes=len(checkpoint.labels),
            epochs=options.epochs,
            patience=options.patience,
            batch_size=options.batch_size or task.scoring.training_batch_size,
            learning_rate=options.learning_rate or (1e-3 if options.head_only else 1e-4),
            device=device,
            bf16=precision == "bf16",
            progress=progress,
        )


def _validate(
    checkpoint: Checkpoint, data: Data, options: argparse.Namespace, console: Console
) -> Score:
    validation = Examples(data.validation, data.labels, checkpoint.preprocessing)
    with _trainer(checkpoint, options, console) as trainer:
        score = trainer.task.scoring.score(trainer.validate(checkpoint.network, validation).tally)
    console.print(f"before training: validation {score.name} {score.overall:.1f} %")
    return score


def _train(
    checkpoint: Checkpoint, data: Data, options: argparse.Namespace, console: Console
) -> Validation:
    built, network = architecture_of(data.task), checkpoint.network
    training = Examples(
        data.training, data.labels, checkpoint.preprocessing, augment=not options.head_only
    )
    validation = Examples(data.validation, data.labels, checkpoint.preprocessing)
    with _trainer(checkpoint, options, console) as trainer:
        if not options.head_only:
            return trainer.fit(network, training, validation)
        features, head = partial(built.features, network), built.head(network)
        if head is None:
            raise ModelError(f"{checkpoint.name} has no single head; leave out --head-only")
        return trainer.fit(
            head, trainer.cache(features, training), trainer.cache(features, validation)
        )
