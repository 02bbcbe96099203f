"""The network that training starts from: a backbone, and what fits of a fine-tuned head."""

from dataclasses import replace
from functools import partial

from torch import nn

from m2a.data.labels import class_key
from m2a.errors import ModelError
from m2a.models.adapters import Adapter, Detector
from m2a.models.checkpoint import Checkpoint
from m2a.models.networks import architecture_of
from m2a.train.data import WHOLE_FRAME_TASKS, Data
from m2a.train.reports import say

DETECTOR_SIZE = (448, 448)  # on a classifier's backbone, whose own size would lose small objects


def with_new_head(source: Checkpoint, data: Data, size: tuple[int, int] | None) -> Checkpoint:
    if source.task not in WHOLE_FRAME_TASKS:
        raise ModelError(f"{source.name} is a {source.task} model; start from its backbone instead")
    if isinstance(source.network, Adapter):
        raise ModelError(
            f"{source.name} can be served, but a new head is put only on "
            "timm's models, ViT, DINOv2 and CLIP; try --model timm/resnet50.a1_in1k"
        )
    resize(source, size or (DETECTOR_SIZE if data.task == "detection" else None))
    network = architecture_of(data.task).with_new_head(
        source.network, source.architecture, source.arguments, len(data.labels)
    )
    return replace(source, task=data.task, labels=data.labels, network=network)


def resize(checkpoint: Checkpoint, size: tuple[int, int] | None) -> None:
    try:
        checkpoint.resize(size or checkpoint.preprocessing.size)
    except ModelError:
        raise ModelError(
            f"{checkpoint.name} works at one size only; leave out --image-size, or start from "
            "its backbone"
        ) from None


def labels_like(source: Checkpoint, data: Data) -> list[str]:
    """The data's classes as a fine-tuned model spells and orders them, so that indices last."""
    numbered = data.labels == [str(index) for index in range(len(data.labels))]
    if numbered and data.task not in WHOLE_FRAME_TASKS:
        return source.labels + data.labels[len(source.labels) :]
    found = {class_key(label): label for label in data.labels}
    known = [label for label in source.labels if found.pop(class_key(label), None)]
    return known + list(found.values())


def known_classes(source: Checkpoint, labels: list[str]) -> dict[int, int]:
    """From the index of each label that the source has too, to its index there."""
    indices = {class_key(label): index for index, label in enumerate(source.labels)}
    keys = map(class_key, labels)
    return {index: indices[key] for index, key in enumerate(keys) if key in indices}


def with_trained_head(source: Checkpoint, labels: list[str]) -> Checkpoint:
    """Each class that the source knows keeps its part of the head, and any other starts afresh."""
    detector = source.network if isinstance(source.network, Detector) else None
    background = detector.background if detector else ()
    labels = [*background, *(label for label in labels if label not in background)]
    known = known_classes(source, labels)
    # A published detector has no threshold of its own, and its many other classes go unmentioned.
    if not detector or source.threshold is not None:
        if known:
            say(f"Going on from the trained head of {source.name}.")
        if new := [label for index, label in enumerate(labels) if index not in known]:
            say(f"New to {source.name}, and learned from the start: {', '.join(new)}")
        if lost := [label for n, label in enumerate(source.labels) if n not in known.values()]:
            say(f"Dropped from the model, unless --labels names them: {', '.join(lost)}")
    network = detector.with_classes(labels, known) if detector else _rebuilt(source, labels, known)
    return replace(source, labels=labels, network=network)


def _rebuilt(source: Checkpoint, labels: list[str], known: dict[int, int]) -> nn.Module:
    build = partial(architecture_of(source.task).build, source.architecture, source.arguments)
    # The head's tensors are those that grow with the classes, by a block of rows for each.
    classes = len(source.labels)
    grown = {name: tensor.shape for name, tensor in build(classes + 1).state_dict().items()}
    network: nn.Module = build(len(labels))
    tensors = network.state_dict()
    for name, trained in source.network.state_dict().items():
        if trained.shape == grown[name]:
            tensors[name].copy_(trained)
        else:
            rows = trained.reshape(classes, -1)[list(known.values())]
            tensors[name].view(len(labels), -1)[list(known)] = rows
    return network
