"""An ONNX classifier, or an export. onnxruntime gives no gradients, so neither learns."""

import hashlib
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from m2a.equaliser.calibration import Calibration
from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.heads import Scores, kind_of, probes
from m2a.models.loaders.onnx_graph import Graph
from m2a.models.loaders.onnx_metadata import FORMAT, VERSION, Metadata, with_range
from m2a.models.loaders.onnx_session import Output, Session
from m2a.models.loaders.state_dicts import explaining_permissions
from m2a.models.preprocessing import IMAGENET, Preprocessing

FLOATS = ("tensor(float)", "tensor(float16)", "tensor(double)")
BYTES = ("tensor(uint8)", "tensor(int8)")
NAMED_AS_SCORES = re.compile("logit|score|prob", re.IGNORECASE)
NAMED_AS_FEATURES = re.compile("feat|embed|pool|hidden|latent|pre_?logit", re.IGNORECASE)
DECIDING = {"topk", "argmax", "argmin", "round", "greater", "greaterorequal", "less", "lessorequal"}


@dataclass(frozen=True)
class Head:
    """An output that may have a score for each class."""

    output: Output
    scores: Scores
    classes: int
    is_features: bool

    def fit(self, classes: int) -> tuple[bool, bool, bool]:
        named = self.classes > 1 and bool(NAMED_AS_SCORES.search(self.output.name))
        return (
            classes in (self.classes, max(self.classes, 2)),
            not self.is_features,
            self.scores == "softmax" or named,
        )


def read(name: str, size: tuple[int, int] | None, classes: int) -> Checkpoint:
    """`size` and `classes` are the user's, for a file that leaves them open."""
    path = Path(name)
    with explaining_permissions(path):
        path.open("rb").close()
        network, graph = Session(path), Graph(path)
        network.digest = _digest([path, *graph.weight_files])
    checkpoint = Checkpoint(name, "onnx", {}, "classification", [], IMAGENET, network)
    # Stored fingerprints may cover only those files of weights that are named after the graph's.
    covered = [file for end in ("", ".data", "_data") if (file := Path(name + end)).is_file()]
    if covered[1:] != graph.weight_files:
        checkpoint.former_weights = [_digest(covered)]
    checkpoint.takes_bytes = network.takes_bytes
    stated = network.inner.get_modelmeta().custom_metadata_map
    if stated.get("format") == FORMAT:
        return _as_exported(checkpoint, stated, graph)

    metadata = Metadata(name, stated)
    network.channels = "grey" if network.channels == "grey" else metadata.channels
    usual = replace(IMAGENET, size=network.size or size or metadata.size or IMAGENET.size)
    own = metadata.preprocessing(usual)
    checkpoint.guessed = None if own else "an ONNX file doesn't say how it wants its images"
    checkpoint.preprocessing = own or usual
    if network.takes_bytes:
        checkpoint.preprocessing = with_range(checkpoint.preprocessing, 0, 255)

    head = _head(name, network, graph, usual.size, classes or len(metadata.names()))
    network.output, network.scores = head.output, head.scores
    names = dict(enumerate(map(str, head.output.keys or ()))) | metadata.names(head.classes)
    checkpoint.name_classes(names, head.classes, "its metadata")
    checkpoint.read_as(head.scores)
    return checkpoint


def _as_exported(checkpoint: Checkpoint, stated: Mapping[str, str], graph: Graph) -> Checkpoint:
    if (version := int(stated["version"])) > VERSION:
        raise ModelError(f"{checkpoint.name} is in format {version}; upgrade m2a")
    own = TypeAdapter(Preprocessing).validate_json(stated["preprocessing"])
    calibration = json.loads(stated.get("calibration", "null"))
    return replace(
        checkpoint,
        task=stated["task"],
        other_task="multi-label" if stated["task"] == "classification" and version == 1 else None,
        labels=json.loads(stated["labels"]),
        preprocessing=with_range(own, 0, 255),
        calibration=calibration and Calibration.model_validate(calibration),
        threshold=json.loads(stated.get("threshold", "null")),
        # Version 1 didn't say. Every repair of its time ends by rounding to whole levels.
        repairs=graph.has("Round") if version == 1 else json.loads(stated["repairs"]),
    )


def _head(name: str, network: Session, graph: Graph, size: tuple[int, int], classes: int) -> Head:
    heads = list(_heads(network, graph, size))
    if not heads:
        outputs = network.inner.get_outputs()
        found = ", ".join(f"{each.name}: {each.type} {each.shape}" for each in outputs)
        raise ModelError(
            f"{name} gives {found}, and only classifiers are read as ONNX: one output must have a "
            "score for each class, and if it is bytes, their scale"
        )
    best = max(heads, key=lambda head: head.fit(classes))
    rivals = [head for head in heads if head.fit(classes)[:2] == best.fit(classes)[:2]]
    # Probabilities tell whether classes exclude each other, and their logits don't.
    alike = (head for head in [best, *rivals] if head.classes == best.classes)
    best = max(alike, key=lambda head: head.scores != "logits")
    if len(rivals) > len({head.scores for head in rivals if head.classes == best.classes}):
        found = ", ".join(f"{head.output.name!r} has {head.classes}" for head in rivals)
        warnings.warn(
            f"{name} has several outputs of scores ({found}), and {best.output.name!r} is taken; "
            "for another, give as many --labels as it has",
            stacklevel=2,
        )
    return best


def _heads(network: Session, graph: Graph, size: tuple[int, int]) -> Iterator[Head]:
    images = probes(size)
    for each in network.inner.get_outputs():
        keys = graph.map_keys(each.name) if each.type.startswith("seq(map") else None
        quantisation = graph.quantisation(each.name) if each.type in BYTES else None
        operations = graph.last_operations(each.name)
        decides = operations & DECIDING or {"reducemax", "softmax"} <= operations
        if (each.type in FLOATS or keys or quantisation) and not decides:
            is_rounded = bool(quantisation) or "dequantizelinear" in operations
            values = network.run(
                images, output := Output(each.name, keys, quantisation, is_rounded)
            )
            if values.ndim == 2 and len(values) == len(images):
                is_features = graph.feeds_weights(each.name) or NAMED_AS_FEATURES.search(each.name)
                yield Head(output, kind_of(values, operations), values.shape[1], bool(is_features))


def _digest(files: Iterable[Path]) -> Tensor:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return torch.tensor(list(digest.digest()))
