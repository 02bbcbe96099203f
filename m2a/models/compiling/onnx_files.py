"""An ONNX file as a graph, called as onnxruntime's session is."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from m2a.errors import ModelError
from m2a.models.compiling.graphs import Compiled, core
from m2a.models.compiling.int8 import in_int8

Run = Callable[[list[str], dict[str, np.ndarray]], list[np.ndarray]]


def compiled_run(source: Path | bytes, precision: str, threads: int) -> Run:
    try:
        graph = core.read_model(source)
        compiled = Compiled(in_int8(graph) if precision == "int8" else graph, "fp32", threads)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[-300:]
        raise ModelError(
            f"OpenVINO can't run this file: {reason}; leave runtime and precision at auto"
        ) from error

    def run(names: list[str], inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        outputs = compiled(inputs)
        return [outputs[name] for name in names]

    return run
