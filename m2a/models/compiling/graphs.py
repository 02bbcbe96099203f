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
core = openvino.Core()
FLOATS = {"fp32": "f32", "bf16": "bf16"}


class Compiled:
    """Any thread may call it."""

    def __init__(self, graph: Graph | bytes, floats: str, threads: int) -> None:
        self.floats, self.threads = floats, threads
        config = {
            "INFERENCE_PRECISION_HINT": FLOATS[floats],
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": 1,
            "ENABLE_CPU_PINNING": False,  # the server's other threads need the cores too
        }
        if isinstance(graph, bytes):
            self._model = core.import_model(BytesIO(graph), "CPU", config)
        else:
            self._model = core.compile_model(graph, "CPU", config)
        self._request, self._lock = self._model.create_infer_request(), threading.Lock()

    def __call__(self, inputs: Sequence[np.ndarray] | Mapping[str, np.ndarray]) -> Any:
        """Its outputs, by place or by name."""
        with self._lock:
            return self._request.infer(inputs, share_inputs=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model.export_model().getvalue(), self.floats, self.threads)
