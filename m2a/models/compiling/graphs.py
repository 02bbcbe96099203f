"""OpenVINO itself, and running one of its graphs."""

import sys
import threading
from collections.abc import Mapping, Sequence
from importlib import import_module
from io import BytesIO
from typing import Any

import numpy as np

from m2a.errors import ModelError

# Importing OpenVINO reports to its makers, unless this package seems to be missing.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
try:
    openvino: Any = import_module("openvino")
except ImportError:
    raise ModelError("OpenVINO isn't installed; pip install openvino") from None

Graph = Any  # an `openvino.Model`
Inputs = Sequence[np.ndarray] | Mapping[str, np.ndarray]
core = openvino.Core()
QUEUED = 3  # for each lane, so that none idles while another has lost its core
FLOATS = {"fp32": "f32", "bf16": "bf16"}


class Compiled:
    """Any thread may call it. Its `lanes` share the threads, and each takes one set of inputs."""

    def __init__(self, graph: Graph | bytes, floats: str, threads: int, lanes: int = 1) -> None:
        self.floats, self.threads, self.lanes = floats, threads, lanes
        config = {
            "INFERENCE_PRECISION_HINT": FLOATS[floats],
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": lanes,
            "ENABLE_CPU_PINNING": False,  # the server's other threads need the cores too
        }
        if isinstance(graph, bytes):
            self._model = core.import_model(BytesIO(graph), "CPU", config)
        else:
            self._model = core.compile_model(graph, "CPU", config)
        self.at_once = 1 if lanes == 1 else QUEUED * lanes
        self._requests = [self._model.create_infer_request() for _ in range(self.at_once)]
        self._lock = threading.Lock()

    def __call__(self, *each: Inputs) -> list[Any]:
        """The outputs of each, by place or by name."""
        with self._lock:
            if self.lanes == 1:  # in the caller's thread
                return [self._requests[0].infer(inputs, share_inputs=True) for inputs in each]
            running = self._requests[: len(each)]
            for request, inputs in zip(running, each, strict=True):
                request.start_async(inputs)
            for request in running:
                request.wait()
            return [request.results for request in running]

    def __reduce__(self) -> tuple[Any, ...]:
        exported = self._model.export_model().getvalue()
        return type(self), (exported, self.floats, self.threads, self.lanes)
