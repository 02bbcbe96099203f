"""An ONNX classifier's features: what its last weights are given, which few files put out."""

from contextlib import suppress

import torch

from m2a.models.backends.onnx import Session, whole_graph
from m2a.models.decoders.base import Decoder
from m2a.models.heads import probes
from m2a.models.loaders.onnx_graph import Graph

MOST_BYTES = 2_000_000_000  # that protobuf writes as one message


def with_features(
    session: Session, graph: Graph, output: str, decoder: Decoder, size: tuple[int, int]
) -> Session:
    """A session that gives them too, or else the same one."""
    is_large = sum(file.stat().st_size for file in [graph.path, *graph.weight_files]) > MOST_BYTES
    if is_large or not (name := graph.head_input(output)):
        return session
    with suppress(ValueError, RuntimeError):
        model = whole_graph(session.path)
        if name not in (each.name for each in model.graph.output):
            model.graph.output.add(name=name)
        opened = Session(session.path, model.SerializeToString(), features=name)
        features = opened.output(probes(size), decoder).features
        if features is not None and not torch.equal(features[0], features[-1]):
            return opened
    return session
