"""An ONNX file in onnxruntime or OpenVINO. It gives no gradients, so it doesn't learn."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from m2a.errors import ModelError
from m2a.media.framing import Region
from m2a.models.adapters import Channels, in_channels
from m2a.models.backends.base import NOTHING, Backend, Output
from m2a.models.decoders.base import Canvas, Decoder, Outputs
from m2a.models.hardware import Hardware, usable_cores
from m2a.models.letterbox import Letterbox
from m2a.models.parameters import Weights
from m2a.models.preprocessing import Preprocessing

TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
CUDA = "CUDAExecutionProvider"  # which onnxruntime-gpu has
GREY = 114  # of every exporter's padding
SMALL_BYTES = 16 << 20  # as a YOLO's nano size
ON_CPU = Hardware(torch.device("cpu"), "fp32", "onnxruntime")
STRIDE = 32  # of a YOLO's coarsest grid


class Session:
    """It gives a file its images as the file declares them: their order, type and number."""

    def __init__(
        self,
        path: Path,
        content: bytes | None = None,
        features: str = "",
        threads: int = 0,
        hardware: Hardware = ON_CPU,
    ) -> None:
        self.features = features  # the output that has them, if one does
        self.path, self._content, self.hardware = path, content, hardware
        self.open_on(threads or usable_cores())
        self.input, *others = sorted(self.inner.get_inputs(), key=lambda each: len(each.shape) != 4)
        self.others = {each.name: TYPES.get(each.type, np.int64) for each in others}
        shape = self.input.shape if self.input.type in TYPES else []
        sizes = [side if isinstance(side, int) else 0 for side in shape]  # 0 is left open
        if len(shape) != 4 or not {sizes[1], sizes[3]} & {0, 1, 3}:
            raise ModelError(
                f"{path} must take one batch of RGB or grey images, and takes {self.takes}"
            )
        self.channels_last = sizes[1] not in (1, 3) and (sizes[3] in (1, 3) or sizes[1] > 0)
        self.takes_grey = sizes[3 if self.channels_last else 1] == 1
        height, width = sizes[1:3] if self.channels_last else sizes[2:]
        self.size = (height, width) if height and width else None
        self.rows = sizes[0]
        self.takes_bytes = TYPES[self.input.type] == np.uint8

    def open_on(self, threads: int) -> None:
        """OpenVINO takes over the runs, and onnxruntime still describes the file."""
        source, hardware = self._content or self.path, self.hardware
        self.threads, self.inner = threads, open_session(source, threads, hardware.device)
        self._run = self.inner.run
        if hardware.runtime == "openvino":
            from m2a.models.compiling.onnx_files import compiled_run

            self._run = compiled_run(source, hardware.precision, threads)

    def move_to(self, hardware: Hardware) -> None:
        """Of the wishes, the file heeds openvino, int8, and a GPU that onnxruntime can use."""
        if hardware.runtime == "openvino" or hardware.precision == "int8":
            precision = "int8" if hardware.precision == "int8" else "fp32"  # bf16 would move boxes
            self.hardware = Hardware(ON_CPU.device, precision, "openvino")
        elif hardware.device.type == "cuda" and CUDA in onnxruntime.get_available_providers():
            self.hardware = replace(ON_CPU, device=hardware.device)
        else:
            return
        self.open_on(self.threads)

    @property
    def takes(self) -> str:
        return _listed(self.inner.get_inputs())

    @property
    def gives(self) -> str:
        return _listed(self.inner.get_outputs())

    def output(self, images: Tensor, decoder: Decoder, region: Region | None = None) -> Output:
        """A file may take only one size of batch, so the last part is filled up."""
        rows, (height, width), parts = self.rows or len(images), images.shape[2:], []
        canvas = Canvas(rows, height, width, region or (0, 0, width, height))
        features, names = [], decoder.reads
        if names and self.features:
            names = [*names, self.features]
        for part in images.split(rows):
            batch = part if len(part) == rows else part[torch.arange(rows) % len(part)]
            outputs = self.run(batch, decoder.other_inputs(canvas), names)
            parts.append(decoder.decode(outputs, canvas)[: len(part)])
            if len(found := outputs.get(self.features, ())) == rows:
                features.append(torch.from_numpy(found[: len(part)]).float().flatten(1))
        return Output(torch.cat(parts), torch.cat(features) if features else None)

    def values_a_pixel(self, height: int, width: int) -> float:
        outputs = self.run(torch.zeros(self.rows or 1, 3, height, width), {})
        return sum(np.size(each) for each in outputs.values()) / (height * width)

    def run(self, images: Tensor, others: Outputs, names: list[str] | None = None) -> Outputs:
        images = in_channels(images, "grey") if self.takes_grey else images
        images = images.permute(0, 2, 3, 1) if self.channels_last else images
        images = images.round() if self.takes_bytes else images
        inputs = {name: values.astype(self.others[name]) for name, values in others.items()}
        inputs[self.input.name] = np.ascontiguousarray(images.numpy(), TYPES[self.input.type])
        names = names or [each.name for each in self.inner.get_outputs()]
        try:
            return dict(zip(names, self._run(names, inputs), strict=True))
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise RuntimeError(" ".join(str(error).split())) from error


@dataclass
class OnnxBackend(Backend):
    session: Session
    decoder: Decoder
    preprocessing: Preprocessing
    channels: Channels
    fingerprints: Sequence[str]
    weight_bytes: int
    has_own_threads = True

    def __post_init__(self) -> None:
        hardware, self.least_rows = self.session.hardware, self.session.rows or 1
        self.runtime, self.precision = hardware.runtime, hardware.precision
        self.gpu = str(hardware.device) if CUDA in self.session.inner.get_providers() else None
        self._order = slice(None, None, -1 if self.channels == "bgr" else 1)
        colours = np.array([self.preprocessing.mean, self.preprocessing.std])
        mean, std = colours[:, self._order, None, None]
        self._spread, self._shift = np.array([255 * std, mean / std], np.float32)

    def prepare_to_serve(self, *, beside_decoders: bool) -> None:
        """A small network's threads would mostly wait for each other, on cores that are busy."""
        if beside_decoders and self.weight_bytes < SMALL_BYTES and self.session.threads > 1:
            self.session.open_on(self.session.threads // 2)
        _ = self._of_any_shape  # which reads the file, and by its first use that may be another

    def normalise(
        self, pixels: Tensor, aspect: float | None = None, enlargement: float = 1.0
    ) -> Tensor:
        """They stay bytes until `forward`, since a small network feels each pass over floats."""
        return self.preprocessing.fitted(pixels, aspect, enlargement)

    def forward(self, images: Tensor, weights: Weights) -> tuple[Output, Tensor]:
        """In NumPy, since torch's threads would go on spinning while the network runs."""
        usual = self.session, self.preprocessing
        session, preprocessing = (weights.own_shape and self._of_any_shape) or usual
        size, (left, top) = preprocessing.padding(*images.shape[2:])
        right, bottom = left + images.shape[3], top + images.shape[2]
        levels = np.full((len(images), 3, *size), GREY, np.float32)
        levels[..., top:bottom, left:right] = images.numpy()[:, self._order]
        if (self._spread != 1).any():
            levels /= self._spread
        if self._shift.any():
            levels -= self._shift
        region = left, top, right, bottom
        return session.output(torch.from_numpy(levels), self.decoder, region), NOTHING

    @cached_property
    def _of_any_shape(self) -> tuple[Session, Letterbox] | None:
        """A fully convolutional graph takes any size, once its declared sizes are freed."""
        usual, size = self.preprocessing, self.session.size
        if not (isinstance(usual, Letterbox) and size and min(size) >= 2 * STRIDE):
            return None
        with suppress(ValueError, RuntimeError):
            own = self.session
            session = Session(own.path, _with_free_sizes(own), "", own.threads, own.hardware)
            height, width = size
            shapes = size, (height - STRIDE, width), (height, width - STRIDE)
            whole, *parts = (session.values_a_pixel(*shape) for shape in shapes)
            if np.allclose(parts, whole, rtol=1e-3):  # or else its grid is baked in
                return session, replace(usual, stride=STRIDE)
        return None


def whole_graph(path: Path) -> onnx.ModelProto:
    model = onnx.load(path, format="protobuf", load_external_data=False)
    onnx.load_external_data_for_model(model, str(path.parent))
    return model


def _with_free_sizes(session: Session) -> bytes:
    model = whole_graph(session.path)
    [images] = (each for each in model.graph.input if each.name == session.input.name)
    sides = images.type.tensor_type.shape.dim[1 if session.channels_last else 2 :]
    sides[0].dim_param, sides[1].dim_param = "height", "width"
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    return bytes(model.SerializeToString())


def open_session(path: Path | bytes, threads: int = 0, device: torch.device = ON_CPU.device) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_cores()  # else it counts the node's
    # Its threads spin from one node to the next, but briefly, since others need the cores too.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "30")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if isinstance(path, bytes):  # a trial, whose failure is no news
        options.log_severity_level = 4
    on_gpu = [(CUDA, {"device_id": device.index or 0})] * (device.type == "cuda")
    try:
        return onnxruntime.InferenceSession(path, options, [*on_gpu, "CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise ValueError(error) from error


def _listed(values: Sequence[Any]) -> str:
    return ", ".join(f"{each.name}: {each.type} {each.shape}" for each in values)
