"""An ONNX file as a network: its one input, and the output that holds its scores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from m2a.errors import ModelError
from m2a.models.adapters import Adapter
from m2a.models.hardware import usable_cores
from m2a.models.heads import as_logits

INPUT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}


@dataclass(frozen=True)
class Output:
    name: str
    keys: list[int | str] | None = None  # if it is a dict for each frame
    quantisation: tuple[float, float] | None = None  # scale and zero point
    is_rounded: bool = False  # to bytes, even if it is floats again

    def read(self, values: Any) -> Tensor:
        if self.keys:
            return torch.tensor([[frame[key] for key in self.keys] for frame in values])
        scale, zero = self.quantisation or (1, 0)
        return scale * (torch.from_numpy(values).float() - zero)


class Session(Adapter):
    def __init__(self, path: Path) -> None:
        super().__init__(open_session(path))
        inputs = self.inner.get_inputs()
        shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in INPUT_TYPES else []
        sizes = [side if isinstance(side, int) else 0 for side in shape]  # 0 is left open
        if len(shape) != 4 or not {sizes[1], sizes[3]} & {0, 1, 3}:
            found = ", ".join(f"{each.name}: {each.type} {each.shape}" for each in inputs)
            raise ModelError(f"{path} must take one batch of RGB or grey images, and takes {found}")
        (self.input,) = inputs
        self.channels_last = sizes[1] not in (1, 3) and (sizes[3] in (1, 3) or sizes[1] > 0)
        self.channels = "grey" if shape[3 if self.channels_last else 1] == 1 else "rgb"
        sides = tuple(shape[1:3] if self.channels_last else shape[2:])
        self.size = sides if all(isinstance(side, int) for side in sides) else None
        self.takes_bytes = INPUT_TYPES[self.input.type] == torch.uint8
        self.output = Output(self.inner.get_outputs()[0].name)
        self.register_buffer("digest", torch.empty(0))  # of the files, for the fingerprint

    def forward(self, images: Tensor) -> Tensor:
        scores = self.run(images, self.output)
        if self.scores == "softmax" and self.output.is_rounded:
            scores = _with_rounded_off_share(scores)
        return as_logits(scores, self.scores).to(images.device)

    def run(self, images: Tensor, output: Output) -> Tensor:
        inputs = self.in_own_channels(images).cpu()
        inputs = inputs.permute(0, 2, 3, 1) if self.channels_last else inputs
        inputs = (inputs.round() if self.takes_bytes else inputs).to(INPUT_TYPES[self.input.type])
        rows = self.input.shape[0] if isinstance(self.input.shape[0], int) else len(inputs)
        return torch.cat([self._run(part, rows, output) for part in inputs.split(rows)])

    def _run(self, part: Tensor, rows: int, output: Output) -> Tensor:
        """A file may take only one size of batch, so the last part is filled up."""
        batch = part[torch.arange(rows) % len(part)].contiguous().numpy()
        try:
            (values,) = self.inner.run([output.name], {self.input.name: batch})
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise RuntimeError(" ".join(str(error).split())) from error
        scores = output.read(values)
        if scores.numel() == rows * max([*scores.shape[rows > 1 :], 1]):  # one row for each frame
            scores = scores.reshape(rows, -1)
        return scores[: len(part)]


def open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()  # else it counts the node's
    # torch needs the cores between two runs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise ValueError(error) from error


def _with_rounded_off_share(probabilities: Tensor) -> Tensor:
    """Bytes round small probabilities to 0. Their sum mustn't go to the best class."""
    others = probabilities < probabilities.amax(1, keepdim=True)
    missing = (1 - probabilities.sum(1, keepdim=True)).clamp(min=0)
    return probabilities + others * missing / others.sum(1, keepdim=True).clamp(min=1)
