"""Giving a backend the graphs that agree with torch, and that are quicker or were asked for."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from timeit import repeat

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.errors import ModelError
from m2a.models.backends.base import Pass
from m2a.models.backends.compiled import CompiledBackend
from m2a.models.backends.pytorch import TorchBackend
from m2a.models.compiling.cache import use_cached
from m2a.models.compiling.graphs import Compiled, Graph
from m2a.models.compiling.int8 import in_int8
from m2a.models.compiling.tracing import trace
from m2a.models.hardware import usable_cores
from m2a.models.parameters import Weights

# Of the logits from torch's in fp32, as a share of their spread.
MOST_GAP = {"fp32": 0.002, "bf16": 0.1, "int8": 0.5}
LEAST_SPEED = 0.8  # of torch's; a closer race would be decided by chance, and anew at each start


def compile_answers(backend: CompiledBackend, is_needed: bool) -> None:
    """The graphs are traced while the network is plain fp32, and timed once it has been tuned."""
    trials = _trials(backend)
    weights = {"adapted": [each.weights for each in trials]}
    if backend.has_batch_norm:
        weights["frozen"] = [backend.source] * len(trials)
    passes = {
        kind: [Pass(trial.views, its) for trial, its in zip(trials, each, strict=True)]
        for kind, each in weights.items()
    }
    graph_bytes = 2 * backend.weight_bytes  # as they are read, and as they are packed
    for kind, each in passes.items():
        try:
            _add_graph(backend, kind, each)
        except Exception as error:  # a trace fails with whatever the network's own code raises
            reason = f"OpenVINO can't run this network: {' '.join(str(error).split())[:300]}"
            if is_needed:
                raise ModelError(f"{reason}; leave runtime and precision at auto") from error
            logging.getLogger(__name__).info(reason)
            backend.graphs.clear()
            break
    backend.tune()
    if not is_needed and backend.precision != "int8":
        for kind in [kind for kind in backend.graphs if not _is_quicker(backend, passes[kind][1])]:
            del backend.graphs[kind]
    backend.runtime = "openvino" if backend.graphs else "torch"
    backend.weight_bytes += len(backend.graphs) * graph_bytes


def _add_graph(backend: CompiledBackend, kind: str, trials: list[Pass]) -> None:
    wanted = torch.cat([backend.forward(each.views[0], each.weights)[0].logits for each in trials])

    def make() -> Graph:
        norms = backend.norms_of(trials[:1]) if kind == "adapted" else None
        graph = trace(backend, trials[0].views[0], norms)
        return in_int8(graph) if backend.precision == "int8" else graph

    def use(graph: Graph) -> None:
        backend.graphs[kind] = Compiled(graph, backend.floats, usable_cores())
        found = torch.cat([outcome.logits[0] for outcome in backend.run(trials)])
        gap = (found - wanted).norm() / (wanted - wanted.mean()).norm()
        if not gap <= MOST_GAP[backend.precision]:
            raise RuntimeError(f"its logits differ from torch's by {gap:.1%}")

    # Its answers tell apart networks that have the same weights, but not the same code.
    size, is_int8 = backend.preprocessing.size, backend.precision == "int8"
    identity = f"{backend.fingerprints} {backend.network} {size} {kind} {is_int8}".encode()
    use_cached(identity + wanted.half().numpy().tobytes(), make, use)


def _trials(backend: TorchBackend) -> list[Pass]:
    """Two streams' passes, of two frames and of one, which show shapes of all sizes."""
    random, size = torch.Generator().manual_seed(0), backend.preprocessing.size
    layers = (torch.rand(3, 3, side, side, generator=random) for side in (2, 4, 8, 16, 32))
    levels = torch.stack([F.interpolate(each, size) for each in layers]).mean(0)
    images = backend.normalise((512 * levels - 128).clamp(0, 255).byte())

    def changed(values: Tensor) -> Tensor:
        return values * (1 + 0.02 * torch.randn(values.shape, generator=random))

    def adapted() -> Weights:
        parameters = {name: changed(group) for name, group in backend.source.parameters.items()}
        return Weights(parameters, changed(backend.source_statistics))

    return [Pass([part], adapted()) for part in images.split(2)]


def _is_quicker(backend: CompiledBackend, job: Pass) -> bool:
    """On a thread of its own, since a server loads its models where torch has one core."""

    def seconds(run: Callable[[list[Pass]], object]) -> float:
        return min(repeat(lambda: run([job]), number=1, repeat=3))

    own_threads = torch.get_num_threads()
    with ThreadPoolExecutor(1, "trial", torch.set_num_threads, (usable_cores(),)) as thread:
        ours, torchs = thread.map(seconds, [backend.run, super(CompiledBackend, backend).run])
    torch.set_num_threads(own_threads)
    return LEAST_SPEED * ours < torchs
