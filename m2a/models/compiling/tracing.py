"""From a torch network to a graph that takes images, and the norm layers' values beside them."""

import warnings

import torch
from torch import Tensor, nn

from m2a.models.backends.pytorch import TorchBackend
from m2a.models.compiling.graphs import Graph, openvino
from m2a.models.parameters import FOLDED_NORMS, Weights


class _Answering(nn.Module):
    def __init__(self, backend: TorchBackend) -> None:
        super().__init__()
        self.backend, self.network = backend, backend.network

    def forward(self, images: Tensor, norms: Tensor | None = None) -> tuple[Tensor, ...]:
        source = self.backend.source
        weights = source if norms is None else Weights({FOLDED_NORMS: norms}, source.statistics)
        output, _ = self.backend.forward(images, weights)
        return (output.logits,) if output.features is None else (output.logits, output.features)


def trace(backend: TorchBackend, images: Tensor, norms: Tensor | None) -> Graph:
    """For any number of rows. Without `norms`, the frozen model's values are part of it."""
    example = (images,) if norms is None else (images, norms)
    shapes = [[-1, *each.shape[1:]] if each.ndim > 1 else [*each.shape] for each in example]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = torch.jit.trace(_Answering(backend).eval(), example, check_trace=False)
        return openvino.convert_model(traced, example_input=example, input=shapes)
