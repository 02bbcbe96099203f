"""Which of an ONNX classifier's outputs has its scores, and of what kind they are."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace

from m2a.errors import ModelError
from m2a.models.backends.onnx import Session
from m2a.models.decoders.scores import ScoreDecoder
from m2a.models.heads import kind_of, probes
from m2a.models.loaders.onnx_graph import Graph

FLOATS = ("tensor(float)", "tensor(float16)", "tensor(double)")
BYTES = ("tensor(uint8)", "tensor(int8)")
NAMED_AS_SCORES = re.compile("logit|score|prob", re.IGNORECASE)
NAMED_AS_FEATURES = re.compile("feat|embed|pool|hidden|latent|pre_?logit", re.IGNORECASE)
DECIDING = re.compile("topk|arg(max|min)|round|(greater|less)(orequal)?|nonmaxsuppression")


@dataclass(frozen=True)
class Head:
    """An output that may have a score for each class."""

    decoder: ScoreDecoder
    classes: int
    is_features: bool

    def fit(self, classes: int) -> tuple[bool, bool, bool]:
        named = self.classes > 1 and bool(NAMED_AS_SCORES.search(self.decoder.output))
        return (
            classes in (self.classes, max(self.classes, 2)),
            not self.is_features,
            self.decoder.scores == "softmax" or named,
        )


def best_head(
    name: str, session: Session, graph: Graph, size: tuple[int, int], classes: int
) -> Head:
    heads = list(_heads(session, graph, size))
    if not heads:
        raise ModelError(
            f"{name} gives {session.gives}. That fits no detector's --layout, and a classifier "
            "must give a score for each class, and if it is bytes, their scale"
        )
    best = max(heads, key=lambda head: head.fit(classes))
    rivals = [head for head in heads if head.fit(classes)[:2] == best.fit(classes)[:2]]
    # Probabilities tell whether classes exclude each other, and their logits don't.
    alike = [head for head in [best, *rivals] if head.classes == best.classes]
    best = max(alike, key=lambda head: head.decoder.scores != "logits")
    if len(rivals) > len({head.decoder.scores for head in alike}):
        found = ", ".join(f"{head.decoder.output!r} has {head.classes}" for head in rivals)
        warnings.warn(
            f"{name} has several outputs of scores ({found}), and {best.decoder.output!r} is "
            "taken; for another, give as many --labels as it has",
            stacklevel=2,
        )
    return best


def _heads(session: Session, graph: Graph, size: tuple[int, int]) -> Iterator[Head]:
    images = probes(size)
    for each in session.inner.get_outputs():
        keys = graph.map_keys(each.name) if each.type.startswith("seq(map") else None
        quantisation = graph.quantisation(each.name) if each.type in BYTES else None
        operations = graph.last_operations(each.name)
        decides = any(map(DECIDING.fullmatch, operations)) or {"reducemax", "softmax"} <= operations
        if (each.type in FLOATS or keys or quantisation) and not decides:
            is_rounded = bool(quantisation) or "dequantizelinear" in operations
            plain = ScoreDecoder(each.name, keys, quantisation, is_rounded)
            values = session.output(images, plain).logits
            if values.ndim == 2 and len(values) == len(images):
                is_features = graph.feeds_weights(each.name) or NAMED_AS_FEATURES.search(each.name)
                decoder = replace(plain, scores=kind_of(values, operations))
                yield Head(decoder, values.shape[1], bool(is_features))
