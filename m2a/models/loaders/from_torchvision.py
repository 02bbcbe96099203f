"""torchvision's classifiers, segmenters and detectors, by name."""

import math
import warnings
from dataclasses import replace
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision import models
from torchvision.models import detection, segmentation
from torchvision.models.detection import ssdlite
from torchvision.ops import FrozenBatchNorm2d

from m2a.errors import ModelError
from m2a.models.adapters import Adapter, Detector, in_channels
from m2a.models.card import Card
from m2a.models.checkpoint import Checkpoint
from m2a.models.heads import as_logits
from m2a.models.loaders.probing import preprocessing_of
from m2a.models.loaders.state_dicts import (
    NO_PREPROCESSING,
    Tensors,
    fitted_to,
    load_fitting,
    read_sets,
)
from m2a.models.preprocessing import IMAGENET, Preprocessing
from m2a.tasks.candidates import ABSENT, Candidates

PREFIX = "torchvision/"
NAMES = {name for kind in (models, segmentation, detection) for name in models.list_models(kind)}
SEGMENTERS = (segmentation.DeepLabV3, segmentation.FCN, segmentation.LRASPP)
DETECTORS = (detection.FasterRCNN, detection.RetinaNet, detection.FCOS, detection.ssd.SSD)
WHOLE_TAIL = 960  # MobileNetV3's last channels
SEGMENTER_SIZE = (520, 520)  # all of them were trained on such squares


class Segmenter(Adapter):
    def forward(self, images: Tensor) -> Any:
        """The library's own, but for its last step of enlarging the logits to the frame."""
        features = self.inner.backbone(in_channels(images, self.channels))
        whole = isinstance(self.inner, segmentation.LRASPP)
        return as_logits(self.inner.classifier(features if whole else features["out"]), self.scores)


class TorchvisionDetector(Detector):
    library = "torchvision"
    background: tuple[str, ...] = ("__background__",)

    def __init__(self, inner: Any, architecture: str) -> None:
        super().__init__(inner)
        self.architecture = architecture
        transform = inner.transform
        mean, std = tuple(transform.image_mean), tuple(transform.image_std)
        size = (transform.fixed_size or (transform.max_size, transform.min_size[-1]))[::-1]
        self.preprocessing = Preprocessing(
            size, mean, std, interpolation="bilinear", keep_aspect=not transform.fixed_size
        )
        # Frames arrive resized and normalised, and only their boxes are asked for.
        transform.image_mean, transform.image_std = [0.0] * 3, [1.0] * 3
        transform.resize = _as_they_are
        heads = getattr(inner, "roi_heads", inner)
        heads.mask_roi_pool = heads.keypoint_roi_pool = None
        self.slots, self.classes = heads.detections_per_img, _classes(inner)

    @property
    def backbone(self) -> nn.Module:
        found: nn.Module = self.inner.backbone
        return found

    def forward(self, images: Tensor) -> Tensor:
        frames = self.inner(list(images))
        log_odds = self._padded([each["scores"].logit(eps=1e-7) for each in frames], ABSENT)
        indices = self._padded([each["labels"] for each in frames])
        corners = self._padded([each["boxes"].t() for each in frames]).transpose(1, 2)
        corners = corners / _corner_scale(images)
        return Candidates.with_one_class_each(log_odds, indices, corners, self.classes).logits

    def loss(self, images: Tensor, corners: list[Tensor], classes: list[Tensor]) -> Tensor:
        targets = [
            {"boxes": boxes * _corner_scale(images), "labels": indices}
            for boxes, indices in zip(corners, classes, strict=True)
        ]
        return torch.stack(list(self.inner(list(images), targets).values())).sum()

    def with_classes(self, labels: list[str], known: dict[int, int]) -> Detector:
        """Heads are laid out in several ways, so it is kept only if the classes are the same."""
        trained = self.inner.state_dict()
        if known == {index: index for index in range(max(self.classes, len(labels)))}:
            return self
        network = _build(self.architecture, len(labels), trained)
        grown = _build(self.architecture, self.classes + 1, trained).state_dict()
        kept = {name: t for name, t in trained.items() if t.shape == grown[name].shape}
        network.load_state_dict(kept, strict=False)
        adapter = TorchvisionDetector(network, self.architecture)
        adapter.untrained = frozenset(trained.keys() - kept.keys())
        return adapter

    def _padded(self, frames: list[Tensor], value: float = 0) -> Tensor:
        return torch.stack([F.pad(t, (0, self.slots - t.shape[-1]), value=value) for t in frames])


def read(name: str, weights: Path | None) -> Checkpoint:
    architecture = name.removeprefix(PREFIX)
    if architecture not in NAMES:
        raise ModelError(f"torchvision has no classifier, segmenter or detector {architecture!r}")
    published = models.get_model_weights(architecture).DEFAULT
    labels = published.meta["categories"] if published else []
    if weights is None:
        network = models.get_model(architecture, weights="DEFAULT")
        classes, grey = len(labels), False
    else:
        sets = read_sets(weights)
        build = partial(_build, architecture, like=sets[0])
        tensors, classes = fitted_to(sets, build)
        grey = load_fitting(network := build(classes), tensors, weights)
    checkpoint = replace(of_network(name, network, architecture), grey=grey)
    checkpoint.labels = list(labels if len(labels) == classes else map(str, range(classes)))
    if checkpoint.task == "classification":
        checkpoint.read_as("logits")
    if checkpoint.task == "classification" and published:
        transforms = published.transforms()
        used = preprocessing_of(transforms, transforms.interpolation.value)
        side = getattr(network, "image_size", None)  # a ViT's
        checkpoint.preprocessing = replace(used, size=(side, side)) if side else used
    if checkpoint.guessed:
        checkpoint.guessed = NO_PREPROCESSING if weights else None
    if weights and hasattr(network, "transform_input"):
        set_transform_input(checkpoint, True)
        checkpoint.doubts.append(
            "its weights don't say whether it was trained with transform_input, as it is from the "
            "published ones, so that is on; give --transform-input true or false"
        )
    return checkpoint


def set_transform_input(card: Card, wish: bool) -> None:
    network: Any = isinstance(card, Checkpoint) and getattr(card.network, "inner", None)
    if not hasattr(network, "transform_input"):
        raise ModelError("transform_input is for torchvision's GoogLeNet and Inception v3 alone")
    network.transform_input, card.doubts = wish, []


def of_network(name: str, inner: nn.Module, architecture: str = "") -> Checkpoint:
    """Without labels."""
    if isinstance(inner, DETECTORS):
        network = TorchvisionDetector(inner, architecture)
        return Checkpoint(name, "detection", [], network.preprocessing, network, architecture)
    checkpoint = Checkpoint(name, "classification", [], IMAGENET, Adapter(inner), architecture)
    if isinstance(inner, SEGMENTERS):
        checkpoint.task, checkpoint.network = "segmentation", Segmenter(inner)
        checkpoint.preprocessing = replace(IMAGENET, size=SEGMENTER_SIZE)
    return replace(checkpoint, guessed="a module doesn't say how it wants its images")


def _build(architecture: str, classes: int, like: Tensors) -> nn.Module:
    """Untrained, with nothing downloaded and no auxiliary head.

    The library builds some networks in another way when it starts from trained weights, so this
    one is built `like` the network that a state dict is from.
    """
    builder = models.get_model_builder(architecture)
    options: dict[str, Any] = {}
    if "weights_backbone" in signature(builder).parameters:
        options["weights_backbone"] = None
    if architecture in ("googlenet", "inception_v3"):
        options["init_weights"] = False  # which takes seconds
    positions, patch = _ending(like, "encoder.pos_embedding"), _ending(like, "conv_proj.weight")
    if positions is not None and patch is not None:
        options["image_size"] = math.isqrt(positions.shape[1] - 1) * patch.shape[-1]
    with warnings.catch_warnings(action="ignore"):  # about initial values, which are replaced
        network: Any = builder(num_classes=classes, **options)
    tail = _ending(like, "backbone.features.1.3.0.weight")
    if architecture.startswith("ssdlite") and tail is not None and len(tail) == WHOLE_TAIL:
        _give_whole_tail(network, classes)
    frozen = not any(key.endswith("num_batches_tracked") for key in like)
    for name, layer in list(network.named_modules()):
        if name.lower().startswith("aux") and "." not in name:
            setattr(network, name, None)
        elif frozen and isinstance(network, DETECTORS) and isinstance(layer, nn.BatchNorm2d):
            network.set_submodule(name, FrozenBatchNorm2d(layer.num_features, layer.eps))
    built: nn.Module = network
    return built


def _ending(tensors: Tensors, key: str) -> Tensor | None:
    """Under any prefix."""
    found = (t for name, t in tensors.items() if name.replace("_orig_mod.", "").endswith(key))
    return next(found, None)


def _give_whole_tail(network: Any, classes: int) -> None:
    """The library halves SSDlite's last channels, unless it downloads a trained backbone."""
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    features = models.mobilenet_v3_large(norm_layer=norm).features
    split = len(network.backbone.features[0]) - 1
    network.backbone = ssdlite.SSDLiteFeatureExtractorMobileNet(features, split, norm)
    with torch.no_grad():
        channels = [
            grid.shape[1] for grid in network.backbone.eval()(torch.zeros(1, 3, 64, 64)).values()
        ]
    anchors = network.anchor_generator.num_anchors_per_location()
    network.head = ssdlite.SSDLiteHead(channels, anchors, classes, norm)


def _classes(detector: Any) -> int:
    if hasattr(detector, "roi_heads"):
        return int(detector.roi_heads.box_predictor.cls_score.out_features)
    head = detector.head.classification_head
    return int(getattr(head, "num_classes", None) or head.num_columns)


def _corner_scale(images: Tensor) -> Tensor:
    return images.new_tensor(images.shape[:1:-1] * 2)


def _as_they_are(image: Tensor, target: Any) -> tuple[Tensor, Any]:
    return image, target
