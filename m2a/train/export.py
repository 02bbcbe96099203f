"""`m2a export`: an ONNX file from pixels to logits, checked against the model."""

import json
import logging
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from m2a.cli import parse_options
from m2a.errors import DataError, ModelError
from m2a.guard.policy import serves_adapted
from m2a.models.backends.base import Output
from m2a.models.backends.pytorch import TorchBackend
from m2a.models.checkpoint import Checkpoint
from m2a.models.loaders.from_torchvision import TorchvisionDetector
from m2a.models.loaders.onnx_metadata import FORMAT, VERSION
from m2a.models.loading import find_calibration, prepare_checkpoint
from m2a.models.model import Model
from m2a.models.parameters import Weights
from m2a.state.snapshot import read_snapshot
from m2a.state.stream import adapted_weights
from m2a.teaching.memory import Memory
from m2a.train.files import check_new_file, filling
from m2a.train.options import SnapshotCommand
from m2a.train.reports import say

TOLERANCE = 1e-3  # of a probability

Enhance = Callable[[Tensor], Tensor]


class Options(SnapshotCommand, cli_prog_name="m2a export"):
    """Write a model, with a stream's snapshot folded in, as ONNX."""

    out: Path = Field(description="the .onnx file to write")
    overwrite: bool = Field(False, description="replace an existing --out")


def main() -> None:
    options = parse_options(Options)
    check_new_file(out := options.out, "model.onnx", options.overwrite)
    if out.suffix.lower() not in (".onnx", ""):
        raise DataError(
            f"export writes only ONNX, not {out.suffix}; pass --out {out.with_suffix('.onnx')}, "
            "and convert that file if you need another format"
        )
    if missing := [name for name in ("onnx", "onnxscript", "onnxruntime") if not find_spec(name)]:
        raise ModelError(f"export needs the `export` extra: {missing[0]} isn't installed")
    arguments = options.model_arguments()
    calibration = find_calibration(options.model, arguments.pop("calibration", None))
    checkpoint = replace(prepare_checkpoint(options.model, **arguments), calibration=calibration)
    if not isinstance(checkpoint, Checkpoint):
        raise ModelError(f"{options.model} is ONNX already")
    own = checkpoint.preprocessing  # the file takes frames of one size
    size = own.input_size(own.size[1] / own.size[0])
    checkpoint.preprocessing = replace(
        own, size=size, keep_aspect=False, side_multiple=1, upright=False
    )
    model = Model(deepcopy(checkpoint), "cpu", "fp32", "torch")
    weights, step, repairs = model.source, 0, False
    enhance: Enhance = nn.Identity()
    memory = Memory.start(model)
    if options.snapshot:
        state = read_snapshot(model, options.snapshot.read_bytes())
        step, repairs = state.step, state.equaliser.is_repairing
        enhance = state.equaliser.apply
        memory = state.memory if state.memory.fit and state.settings.teaches else memory
        if serves_adapted(state):
            weights = adapted_weights(state, frames=0)
        else:
            say("This stream is served by the frozen model, and so is its export.")
    assert isinstance(model.backend, TorchBackend)
    model.backend.write(weights, checkpoint.network)
    metadata = {"fingerprint": model.fingerprint, "step": str(step), "repairs": json.dumps(repairs)}
    with filling(out.parent) as scratch:  # over 2 GB, the weights are a second file
        file = scratch / out.name
        module = _FromPixels(checkpoint, weights, enhance, memory)
        _write_onnx(module, checkpoint, file, metadata | {"labels": json.dumps(memory.labels)})
        gap = _check(file, memory, weights, enhance)
    say(f"Wrote {out}. In onnxruntime, its probabilities are within {gap:.1e} of m2a's.")


class _FromPixels(nn.Module):
    def __init__(
        self, checkpoint: Checkpoint, weights: Weights, enhance: Enhance, memory: Memory
    ) -> None:
        super().__init__()
        self.weights, self.enhance, self.memory = weights, enhance, memory
        self.heads = [checkpoint.head] if checkpoint.head and memory.fit else []
        self.network, self.preprocessing = checkpoint.network, checkpoint.preprocessing

    def forward(self, pixels: Tensor) -> Tensor:
        images = self.preprocessing.normalise(self.enhance(pixels.permute(0, 3, 1, 2)))
        own, features = self.weights.forward, list[Tensor]()
        with ExitStack() as hooks:
            for head in self.heads:
                hooks.enter_context(
                    head.register_forward_pre_hook(lambda _, x: features.append(x[0]))
                )
            logits = (
                own(self.network, images, self.weights.parameters) if own else self.network(images)
            )
        return self.memory.corrected(Output(logits, *features[:1]))


def _write_onnx(
    module: nn.Module, checkpoint: Checkpoint, file: Path, metadata: dict[str, str]
) -> None:
    import onnx

    # torchvision's detectors loop over frames, and are written for torch's tracing exporter.
    rows = 1 if isinstance(checkpoint.network, TorchvisionDetector) else 2
    example = torch.zeros(rows, *checkpoint.preprocessing.size, 3, dtype=torch.uint8)
    module.eval()(example)  # what a stage works out on first use must be a constant in the trace
    metadata = metadata | {
        "format": FORMAT,
        "version": str(VERSION),
        "model": checkpoint.name,
        "task": checkpoint.task,
        "preprocessing": json.dumps(asdict(checkpoint.preprocessing)),
        "threshold": json.dumps(checkpoint.threshold),
    }
    if checkpoint.calibration:
        metadata["calibration"] = checkpoint.calibration.model_dump_json(exclude={"features"})
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    export = partial(torch.onnx.export, input_names=["pixels"], output_names=["logits"])
    try:
        with warnings.catch_warnings(action="ignore"):
            if rows == 1:
                export(module, (example,), file, dynamo=False, opset_version=18)
                onnx.helper.set_model_props(graph := onnx.load(file), metadata)
                onnx.save(graph, file)
            else:
                program: Any = export(
                    module, (example,), dynamic_shapes=[{0: "batch"}], dynamo=True, verbose=False
                )
                program.model.metadata_props.update(metadata)
                program.save(file)
    except RuntimeError as error:
        reason = " ".join(str(error.__cause__ or error).split())[:300]
        raise ModelError(f"torch can't write {checkpoint.name} as ONNX: {reason}") from error


def _check(file: Path, memory: Memory, weights: Weights, enhance: Enhance) -> float:
    """The largest gap in probability, at batch sizes other than the one that was traced."""
    from m2a.models.backends.onnx import open_session

    session, model, backend = open_session(file), memory.model, memory.model.backend
    gap, random = 0.0, torch.Generator().manual_seed(0)
    is_single = isinstance(backend.network, TorchvisionDetector)
    for batch, levels in ((1, 256), (1 if is_single else 3, 32)):
        shape = batch, 3, *model.preprocessing.size
        frames = torch.randint(levels, shape, generator=random).byte()
        (logits,) = session.run(None, {"pixels": frames.permute(0, 2, 3, 1).numpy()})
        expected = memory.corrected(backend.forward(backend.normalise(enhance(frames)), weights)[0])
        gap = max(model.task.scoring.largest_gap(torch.from_numpy(logits), expected), gap)
    if not gap <= TOLERANCE:
        raise ModelError(f"the export differs from the model by {gap:.1e}, so it wasn't written")
    return gap
