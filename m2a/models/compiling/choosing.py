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
from m2a.models.compiling.batches import Batched
from m2a.models.compiling.cache import recall, remember, use_cached
from m2a.models.compiling.graphs import Graph, core
from m2a.models.compiling.int8 import in_int8
from m2a.models.compiling.tracing import trace
from m2a.models.hardware import usable_cores
from m2a.models.parameters import Weights

# Of the logits from torch's in fp32, as a share of their spread.
MOST_GAP = {"fp32": 0.002, "bf16": 0.1, "int8": 0.5}
LEAST_SPEED = 1.2  # times torch's, which is worth a second copy of the weights


def compile_answers(backend: CompiledBackend, is_needed: bool) -> None:
    """The graphs are traced while the network is plain fp32, and timed once it has been tuned.

    The verdict is kept, so that each start takes the same runtime, whose rounding is its own.
    """
    machine = core.get_property("CPU", "FULL_DEVICE_NAME"), usable_cores()
    question = f"{_described(backend)} {backend.precision} {machine}".encode()
    is_wanted, trials = is_needed or recall(question), _trials(backend)
    graph_bytes = 2 * backend.weight_bytes  # packed for single frames, and for groups
    try:
        if is_wanted is not False:
            _add_graph(backend, "adapted", trials)
            if backend.has_batch_norm:
                _add_graph(backend, "frozen", [Pass(each.views, backend.source) for each in trials])
    except Exception as error:  # a trace fails with whatever the network's own code raises
        reason = f"OpenVINO can't run this network: {' '.join(str(error).split())[:300]}"
        if is_needed:
            raise ModelError(f"{reason}; leave runtime and precision at auto") from error
        logging.getLogger(__name__).info(reason)
        is_wanted = False
    backend.tune()
    if is_wanted is None:
        remember(question, is_wanted := _is_quicker(backend, trials[1]))
    if is_wanted:
        backend.runtime = "openvino"
        backend.weight_bytes += len(backend.graphs) * graph_bytes
    else:
        backend.graphs.clear()


def _described(backend: TorchBackend) -> str:
    return f"{backend.fingerprints} {backend.network} {backend.preprocessing.size}"


def _add_graph(backend: CompiledBackend, kind: str, trials: list[Pass]) -> None:
    wanted = torch.cat([backend.forward(each.views[0], each.weights)[0].logits for each in trials])

    def make() -> Graph:
        norms = backend.norms_of(trials[:1]) if kind == "adapted" else None
        graph = trace(backend, trials[0].views[0], norms)
        return in_int8(graph) if backend.precision == "int8" else graph

    def use(graph: Graph) -> None:
        backend.graphs[kind] = Batched(graph, backend.floats, usable_cores())
        for outcomes in (backend.run(trials), [backend.run([each])[0] for each in trials]):
            found = torch.cat([outcome.logits[0] for outcome in outcomes])
            gap = (found - wanted).norm() / (wanted - wanted.mean()).norm()
            if not gap <= MOST_GAP[backend.precision]:
                raise RuntimeError(f"its logits differ from torch's by {gap:.1%}")

    # Its answers tell apart networks that have the same weights, but not the same code.
    identity = f"{_described(backend)} {kind} {backend.precision == 'int8'}".encode()
    use_cached(identity + wanted.half().numpy().tobytes(), make, use)


def _trials(backend: TorchBackend) -> list[Pass]:
    """Two streams' passes, of a group of frames and of one, which show shapes of all sizes."""
    random, size = torch.Generator().manual_seed(0), backend.preprocessing.size
    layers = (torch.rand(6, 3, side, side, generator=random) for side in (2, 4, 8, 16, 32))
    levels = torch.stack([F.interpolate(each, size) for each in layers]).mean(0)
    images = backend.normalise((512 * levels - 128).clamp(0, 255).byte())

    def changed(values: Tensor) -> Tensor:
        return values * (1 + 0.02 * torch.randn(values.shape, generator=random))

    def adapted() -> Weights:
        parameters = {name: changed(group) for name, group in backend.source.parameters.items()}
        return Weights(parameters, changed(backend.source_statistics))

    return [Pass([part], adapted()) for part in images.split(5)]


def _is_quicker(backend: CompiledBackend, job: Pass) -> bool:
    """On a thread of its own, since a server loads its models where torch has one core."""

    def seconds(run: Callable[[list[Pass]], object]) -> float:
        return min(repeat(lambda: run([job]), number=1, repeat=5))

    own_threads = torch.get_num_threads()
    with ThreadPoolExecutor(1, "trial", torch.set_num_threads, (usable_cores(),)) as thread:
        ours, torchs = thread.map(seconds, [backend.run, super(CompiledBackend, backend).run])
    torch.set_num_threads(own_threads)
    return LEAST_SPEED * ours < torchs
