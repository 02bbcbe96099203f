"""An ONNX file: a classifier, a detector, or what `m2a export` wrote."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from pydantic import TypeAdapter

from m2a.equaliser.calibration import Calibration
from m2a.errors import ModelError
from m2a.models.adapters import Channels
from m2a.models.backends.onnx import OnnxBackend, Session
from m2a.models.card import Card
from m2a.models.decoders.base import Decoder, Exported
from m2a.models.decoders.boxes import BoxDecoder
from m2a.models.decoders.scores import ScoreDecoder
from m2a.models.fingerprints import by_content
from m2a.models.hardware import Hardware
from m2a.models.letterbox import Letterbox
from m2a.models.loaders.onnx_features import with_features
from m2a.models.loaders.onnx_graph import Graph
from m2a.models.loaders.onnx_heads import best_head
from m2a.models.loaders.onnx_layouts import box_decoder
from m2a.models.loaders.onnx_metadata import FORMAT, VERSION, Metadata, with_range
from m2a.models.loaders.state_dicts import explaining_permissions
from m2a.models.preprocessing import IMAGENET, Preprocessing
from m2a.tasks import TASKS


@dataclass
class OnnxCard(Card):
    session: Session
    files: list[Path]  # the graph's, and those of its weights
    fingerprints: list[str]
    decoder: Decoder = Exported()
    channels: Channels = "rgb"

    @property
    def takes_grey(self) -> bool:
        return self.session.takes_grey

    def backend(self, hardware: Hardware) -> OnnxBackend:
        self.session.move_to(hardware)
        size = sum(file.stat().st_size for file in self.files)
        channels = "grey" if self.takes_grey else self.channels
        return OnnxBackend(
            self.session, self.decoder, self.preprocessing, channels, self.fingerprints, size
        )

    def add_negative_class(self) -> None:
        assert isinstance(self.decoder, ScoreDecoder)
        self.decoder.is_binary = True


def read(
    name: str, size: tuple[int, int] | None, classes: int, layout: str | None, task: str | None
) -> OnnxCard:
    """All but the name are the user's, for a file that leaves them open."""
    path = Path(name)
    with explaining_permissions(path):
        path.open("rb").close()
        session, graph = Session(path), Graph(path)
        files = [path, *graph.weight_files]
        # Stored fingerprints may cover only the files of weights that are named after the graph's.
        covered = [file for end in ("", ".data", "_data") if (file := Path(name + end)).is_file()]
        fingerprints = list(map(_fingerprint, [files] if covered == files else [files, covered]))
    card = OnnxCard(name, "classification", [], IMAGENET, session, files, fingerprints)
    card.takes_bytes = session.takes_bytes
    stated = session.inner.get_modelmeta().custom_metadata_map
    metadata = Metadata(name, stated)
    size = session.size or size or metadata.size
    if stated.get("format") == FORMAT:
        if layout:
            raise ModelError(f"{name} is from `m2a export`, so leave out --layout")
        _read_exported(card, stated, graph)
    elif (layout or task in (None, "detection")) and (
        decoder := box_decoder(session, graph, metadata, size, layout)
    ):
        _read_detector(card, decoder, size, classes)
    else:
        _read_classifier(card, metadata, graph, size, classes)
    if TASKS[card.task].is_teachable:
        [output] = card.decoder.reads or ["logits"]
        card.session = with_features(session, graph, output, card.decoder, card.preprocessing.size)
    if card.takes_bytes:
        card.preprocessing = with_range(card.preprocessing, 0, 255)
    return card


def _read_exported(card: OnnxCard, stated: Mapping[str, str], graph: Graph) -> None:
    if (version := int(stated["version"])) > VERSION:
        raise ModelError(f"{card.name} is in format {version}; upgrade m2a")
    card.task, card.labels = stated["task"], json.loads(stated["labels"])
    card.other_task = "multi-label" if card.task == "classification" and version == 1 else None
    card.preprocessing = TypeAdapter(Preprocessing).validate_json(stated["preprocessing"])
    calibration = json.loads(stated.get("calibration", "null"))
    card.calibration = calibration and Calibration.model_validate(calibration)
    card.threshold = json.loads(stated.get("threshold", "null"))
    # Version 1 didn't say. Every repair of its time ends by rounding to whole levels.
    card.repairs = graph.has("Round") if version == 1 else json.loads(stated["repairs"])


def _read_detector(
    card: OnnxCard, decoder: BoxDecoder, size: tuple[int, int] | None, classes: int
) -> None:
    session, names, usual = card.session, decoder.names(), decoder.preprocessing
    decoder.classes = decoder.count_classes() or max(names, default=-1) + 1 or classes
    if not decoder.classes:
        raise ModelError(f"{card.name} doesn't say what its classes are; give them with --labels")
    decoder.check()
    card.task, card.decoder, card.channels = "detection", decoder, decoder.channels
    card.name_classes(names, decoder.classes, "its metadata")
    card.preprocessing = replace(usual, size=size or usual.size)
    if isinstance(card.preprocessing, Letterbox) and not session.size:
        card.preprocessing = replace(card.preprocessing, stride=decoder.metadata.stride)
    if not size:
        height, width = usual.size
        card.doubts.append(f"it takes any size, so it gets {width} × {height}; give --image-size")
    session.rows = session.rows or 1  # `nms=True` declares any batch, but fills only its own


def _read_classifier(
    card: OnnxCard, metadata: Metadata, graph: Graph, size: tuple[int, int] | None, classes: int
) -> None:
    card.channels = metadata.channels
    usual = replace(IMAGENET, size=size or IMAGENET.size)
    own = metadata.preprocessing(usual)
    card.guessed = None if own else "an ONNX file doesn't say how it wants its images"
    card.preprocessing = own or usual
    head = best_head(card.name, card.session, graph, usual.size, classes or len(metadata.names()))
    card.decoder = head.decoder
    names = dict(enumerate(map(str, head.decoder.keys or ()))) | metadata.names(head.classes)
    card.name_classes(names, head.classes, "its metadata")
    card.read_as(head.decoder.scores)


def _fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return by_content([torch.tensor(list(digest.digest()))])
