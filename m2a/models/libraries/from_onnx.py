"""An ONNX classifier. onnxruntime gives no gradients, so it is served without learning."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor

from m2a.errors import ModelError
from m2a.models.adapters import Adapter
from m2a.models.checkpoint import Checkpoint
from m2a.models.preprocessing import IMAGENET, Preprocessing
from m2a.models.state_dicts import explaining_permissions

FORMAT = "m2a-onnx"
VERSION = 1
INPUT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(uint8)": torch.uint8,
}
LEVELS = {"mean": (0.0, 0.0, 0.0), "std": (1 / 255, 1 / 255, 1 / 255)}  # pixels as they are


class Session(Adapter):
    def __init__(self, session: Any, digest: bytes) -> None:
        super().__init__(session)
        (self.input,) = session.get_inputs()
        self.channels_last = self.input.shape[1] != 3 and self.input.shape[3] == 3
        self.gives_probabilities = False
        self.register_buffer("digest", torch.tensor(list(digest)))  # for the fingerprint

    def forward(self, images: Tensor) -> Tensor:
        inputs = (images.permute(0, 2, 3, 1) if self.channels_last else images).cpu()
        kind = INPUT_TYPES[self.input.type]
        inputs = (inputs.round() if kind == torch.uint8 else inputs).to(kind)
        rows = self.input.shape[0] if isinstance(self.input.shape[0], int) else len(inputs)
        outputs = torch.cat([self._run(part, rows) for part in inputs.split(rows)]).float()
        outputs = outputs.clamp(min=1e-30).log() if self.gives_probabilities else outputs
        return outputs.squeeze((2, 3) if outputs.ndim == 4 else ()).to(images.device)

    def _run(self, part: Tensor, rows: int) -> Tensor:
        """A file may take only one size of batch, so the last part is filled up."""
        batch = part[torch.arange(rows) % len(part)].contiguous().numpy()
        try:
            return torch.from_numpy(self.inner.run(None, {self.input.name: batch})[0])[: len(part)]
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise RuntimeError(" ".join(str(error).split())) from error


def read(name: str, size: tuple[int, int] | None) -> Checkpoint:
    session = _open(Path(name))
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
        found = ", ".join(f"{each.name}: {each.type} {each.shape}" for each in inputs)
        raise ModelError(f"{name} must take one batch of RGB images, and takes {found}")
    network = Session(session, _digest(Path(name)))
    checkpoint = Checkpoint(name, "onnx", {}, "classification", [], IMAGENET, network)
    sides = inputs[0].shape[1:3] if network.channels_last else inputs[0].shape[2:]
    size = tuple(sides) if all(isinstance(side, int) for side in sides) else size

    metadata = session.get_modelmeta().custom_metadata_map
    if metadata.get("format") == FORMAT:
        if int(metadata["version"]) > VERSION:
            raise ModelError(f"{name} is in format {metadata['version']}; upgrade m2a")
        own = TypeAdapter(Preprocessing).validate_json(metadata["preprocessing"])
        checkpoint.preprocessing = replace(own, **LEVELS)  # type: ignore[arg-type]
        return replace(checkpoint, task=metadata["task"], labels=json.loads(metadata["labels"]))

    checkpoint.preprocessing = replace(IMAGENET, size=size or IMAGENET.size)
    if INPUT_TYPES[inputs[0].type] == torch.uint8:
        checkpoint.preprocessing = replace(checkpoint.preprocessing, **LEVELS)  # type: ignore[arg-type]
    noise = torch.rand(2, 3, *checkpoint.preprocessing.size, generator=torch.Generator())
    outputs = network(noise)
    if outputs.ndim != 2:
        raise ModelError(
            f"{name} gives {list(outputs.shape)}, and only classifiers are read as ONNX"
        )
    network.gives_probabilities = bool(
        outputs.min() >= 0 and (outputs.sum(1) - 1).abs().max() < 0.01
    )
    checkpoint.labels = [str(index) for index in range(outputs.shape[1])]
    return replace(checkpoint, guessed="an ONNX file doesn't say how it wants its images")


def _open(path: Path) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise ModelError(f"{path} needs the `onnx` extra: pip install 'm2a[onnx]'") from None
    with explaining_permissions(path):
        path.open("rb").close()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.intra_op.allow_spinning", "0"
    )  # torch needs the cores
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise ValueError(error) from error


def _digest(path: Path) -> bytes:
    """Of the file, and of the weights that exporters put beside it."""
    digest = hashlib.sha256()
    for part in filter(Path.is_file, (path, Path(f"{path}.data"), Path(f"{path}_data"))):
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()
