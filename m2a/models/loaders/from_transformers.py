"""Transformers' classifiers, semantic segmenters and detectors, by its auto classes."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from inspect import signature
from pathlib import Path
from shutil import copyfile
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_convert

from m2a.errors import ModelError
from m2a.models.adapters import WEIGHTS, Adapter, Detector, in_channels, takes_grey
from m2a.models.checkpoint import Checkpoint
from m2a.models.loaders.state_dicts import check_fit, fitted_to, read_sets
from m2a.models.loaders.transformers_processors import Processor
from m2a.models.preprocessing import IMAGENET
from m2a.tasks.candidates import Candidates

AUTO_CLASSES = {
    "classification": "ImageClassification",
    "multi-label": "ImageClassification",
    "segmentation": "SemanticSegmentation",
    "detection": "ObjectDetection",
}
# A config may name an attention kernel to download, which would be remote code too.
BUILDING = {"trust_remote_code": False, "attn_implementation": "eager", "dtype": torch.float32}
YOLOS_MULTIPLE = 16  # its processor's, whatever the size of a patch
NEW_CLASS_ODDS = 4  # as a logarithm


class Logits(Adapter):
    @cached_property
    def takes_mask(self) -> bool:
        return "pixel_mask" in signature(self.inner.forward).parameters

    def forward(self, images: Tensor) -> Any:
        return self.inner(**_inputs(self, images)[0]).logits


class Segmenter(Logits):
    def forward(self, images: Tensor) -> Any:
        """Its logits keep one shape, and cover the frame without any padding."""
        inputs, (down, across) = _inputs(self, images)
        logits = self.inner(**inputs).logits
        if not self.pad:
            return logits
        rows, columns = logits.shape[2:]
        seen = logits[..., : math.ceil(down * rows), : math.ceil(across * columns)]
        return F.interpolate(seen, (rows, columns), mode="bilinear")


def _inputs(adapter: Logits, images: Tensor) -> tuple[dict[str, Tensor], tuple[float, float]]:
    """As the processor would give them, and the share of their height and width that is frame."""
    images = in_channels(images, adapter.channels)
    if not adapter.pad:
        return {"pixel_values": images}, (1, 1)
    height, width = images.shape[2:]
    below, right = max(adapter.pad[0] - height, 0), max(adapter.pad[1] - width, 0)
    inputs = {"pixel_values": F.pad(images, (0, right, 0, below))}
    if adapter.takes_mask:
        inputs["pixel_mask"] = F.pad(torch.ones_like(images[:, 0]), (0, right, 0, below)).long()
    return inputs, (height / (height + below), width / (width + right))


class TransformersDetector(Logits, Detector):
    library = "transformers"

    @property
    def backbone(self) -> nn.Module:
        found: nn.Module = getattr(self.inner.base_model, "backbone", self.inner.base_model)
        return found

    @property
    def feature_extractors(self) -> list[nn.Module]:
        base = self.inner.base_model
        has_both = hasattr(base, "backbone") and hasattr(base, "encoder")
        return [base.backbone, base.encoder] if has_both else [self.backbone]

    def forward(self, images: Tensor) -> Tensor:
        inputs, (down, across) = _inputs(self, images)
        output, classes = self.inner(**inputs), self.inner.config.num_labels
        logits, corners = output.logits, box_convert(output.pred_boxes, "cxcywh", "xyxy")
        if self.pad:  # the library trains on boxes in shares of the padded image
            corners = corners / corners.new_tensor([across, down] * 2)
        if logits.shape[2] > classes:
            return Candidates.with_competing_classes(logits, corners).logits
        # Each class has a score of its own, so one query may give several boxes.
        log_odds, pairs = logits.flatten(1).topk(logits.shape[1])
        corners = corners.gather(1, (pairs // classes)[..., None].expand(-1, -1, 4))
        return Candidates.with_one_class_each(log_odds, pairs % classes, corners, classes).logits

    def loss(self, images: Tensor, corners: list[Tensor], classes: list[Tensor]) -> Tensor:
        inputs, (down, across) = _inputs(self, images)
        shares = images.new_tensor([across, down] * 2)
        labels = [
            {"boxes": box_convert(shares * boxes, "xyxy", "cxcywh"), "class_labels": indices}
            for boxes, indices in zip(corners, classes, strict=True)
        ]
        loss: Tensor = self.inner(**inputs, labels=labels).loss
        return loss

    def with_classes(self, labels: list[str], known: dict[int, int]) -> Detector:
        """A new class starts unlikely, and equally so everywhere."""
        config, before = deepcopy(self.inner.config), self.inner.config.num_labels
        config.id2label = dict(enumerate(labels))
        config.label2id = {label: index for index, label in enumerate(labels)}
        # A loss on every decoder layer, which DETR's authors train with.
        config.auxiliary_loss = hasattr(config, "decoder_layers")
        with quiet():
            network = type(self.inner)(config)
            config = deepcopy(config)
            config.num_labels = before + 1
            grown = type(self.inner)(config).state_dict()
        tensors, adapter = network.state_dict(), TransformersDetector(network)
        adapter.channels = self.channels
        for name, trained in self.inner.state_dict().items():
            if trained.shape != grown[name].shape:
                new = trained[before] if len(trained) > before else torch.zeros_like(trained[0])
                new = new - NEW_CLASS_ODDS * name.endswith("bias")  # against "no object", if any
                rows = [
                    trained[known[index]] if index in known else new for index in range(len(labels))
                ]
                trained = torch.cat([torch.stack(rows), trained[before:]])
                adapter.untrained |= {name} if len(known) < len(labels) else set()
            tensors[name].copy_(trained)
        return adapter

    def describe(self) -> dict[str, Any]:
        return {k: v for k, v in self.inner.config.to_dict().items() if not k.startswith("_")}

    def write_weights(self, folder: Path) -> None:
        """Under the names that the library stores, which outlast those that it uses."""
        with quiet(), tempfile.TemporaryDirectory(dir=folder) as scratch:
            self.inner.save_pretrained(scratch)
            copyfile(Path(scratch) / WEIGHTS, folder / WEIGHTS)


def read(
    name: str, source: str, stored: dict[str, Any], weights: Path | None, task: str | None
) -> Checkpoint:
    """`source` is a folder or a Hugging Face id, and `stored` its config."""
    kind = stored["model_type"]
    with quiet(name) as transformers:
        if "auto_map" in stored and kind not in transformers.CONFIG_MAPPING:
            raise ModelError(f"{name} needs code of its own, and remote code is never run")
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        head = AUTO_CLASSES[task or _task_of(name, config.architectures or [])]
        auto = getattr(transformers, f"AutoModelFor{head}")
        network = (
            _with_weights(auto, config, weights)
            if weights
            else pretrained(name, auto, source, config)
        )
        return of_network(name, network, source, task)


def _with_weights(auto: Any, config: Any, path: Path) -> Any:
    """Through the library's own loading, since it saves tensors under other names than it uses."""

    def build(classes: int) -> Any:
        own = deepcopy(config)
        if classes != own.num_labels:
            own.num_labels = classes
        with torch.device("meta"):
            return auto.from_config(own, **BUILDING)

    tensors, classes = fitted_to(read_sets(path), build)
    empty = build(classes)
    network, missing, extra, misshapen = _load(
        type(empty), None, config=empty.config, state_dict=dict(tensors)
    )
    check_fit(path, network.state_dict(), tensors, missing, extra, misshapen)
    return network


def read_detector(name: str, folder: Path, arguments: dict[str, Any]) -> Detector:
    """One that `finetune` wrote."""
    with quiet(name) as transformers:
        config = transformers.CONFIG_MAPPING[arguments["model_type"]].from_dict(arguments)
        auto = transformers.AutoModelForObjectDetection
        detector = TransformersDetector(pretrained(name, auto, str(folder), config))
    detector.channels = "grey" if takes_grey(detector) else "rgb"
    return detector


def of_network(name: str, inner: Any, source: str, task: str | None) -> Checkpoint:
    """`task` is the user's, if any."""
    config, own = inner.config, _task_of(name, [kind.__name__ for kind in type(inner).__mro__])
    network = {"detection": TransformersDetector, "segmentation": Segmenter}.get(own, Logits)(inner)
    checkpoint = Checkpoint(name, own, [], IMAGENET, network, config.model_type)
    checkpoint.name_classes(id2label(config.id2label), config.num_labels, "its id2label")
    if own == "classification":
        checkpoint.read_by_problem_type(config.problem_type, task)
    side = getattr(config, "image_size", None) or 224
    native = (side, side) if isinstance(side, int) else tuple(side)
    grey = takes_grey(inner)
    processor = read_processor(name, source, grey)
    network.channels = processor.channels if processor else "grey" if grey else "rgb"
    if not processor:
        used, checkpoint.guessed = replace(IMAGENET, size=native), "it has no image processor"
    elif own == "classification":
        any_shape = processor.preprocessing.keep_aspect and _takes_any_shape(network, processor)
        used, checkpoint.guessed = processor.for_classifier(native, any_shape=any_shape)
    else:  # a segmenter's logits must keep one shape
        used, checkpoint.guessed = processor.for_whole_frames(native, any_shape=own == "detection")
    if config.model_type == "yolos" and used.keep_aspect and not used.upright:
        used = replace(used, side_multiple=YOLOS_MULTIPLE)
    checkpoint.prepare_with(used)
    return checkpoint


def id2label(names: Mapping[Any, Any]) -> dict[int, str]:
    return {int(index): str(name) for index, name in names.items()}


@torch.no_grad()
def _takes_any_shape(network: Adapter, processor: Processor) -> bool:
    side = min(processor.preprocessing.size[0], 224)
    try:
        network(torch.zeros(1, 3, side, side + 17))
    except (RuntimeError, ValueError):
        return False
    return True


def pretrained(name: str, auto: Any, source: str, config: Any) -> Any:
    network, missing, _, misshapen = _load(auto, source, config=config)
    if misshapen:
        raise ModelError(
            f"{name} has {misshapen[0]!r} in another shape than its config says; check that "
            "id2label names every class"
        )
    if missing:
        raise ModelError(
            f"{name} lacks {len(missing)} of a {type(network).__name__}'s tensors, such as "
            f"{missing[0]!r}, which would be left random"
        )
    return network


def _load(
    kind: Any, source: str | None, **given: Any
) -> tuple[Any, list[str], list[str], list[str]]:
    """A network, and the keys of its missing, extra and misshapen tensors."""
    reporting = {"ignore_mismatched_sizes": True, "output_loading_info": True}
    network, report = kind.from_pretrained(source, **given, **reporting, **BUILDING)
    missing = sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key)
    misshapen = sorted(key for key, *_ in report["mismatched_keys"])
    return network, missing, sorted(report["unexpected_keys"]), misshapen


def _task_of(name: str, classes: list[str]) -> str:
    for task, ending in AUTO_CLASSES.items():
        if any(f"For{ending}" in each for each in classes):
            return task
    raise ModelError(
        f"{name} is a {classes[0] if classes else 'model of no stated class'}, and m2a serves "
        f"Transformers' models for {', '.join(dict.fromkeys(AUTO_CLASSES.values()))}; if it is "
        "one, pass --task"
    )


def read_processor(name: str, source: str, grey: bool = False) -> Processor | None:
    with quiet(name) as transformers:
        try:
            inner = transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
        except OSError:
            return None
    return Processor(inner, grey)


@contextmanager
def quiet(name: str = "this model") -> Iterator[Any]:
    """The library, without its reports and progress bars, which would break the server's log."""
    try:
        import transformers
    except ImportError:
        raise ModelError(
            f"{name} needs the `transformers` extra: pip install 'm2a[transformers]'"
        ) from None
    logging: Any = transformers.logging
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
