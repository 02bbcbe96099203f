"""Untrained networks for each task: timm's classifiers, and what is built on top of them."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import timm
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.heads import head_input, head_of
from m2a.tasks import TASKS

DEEPLAB_RATES = (6, 12, 18, 24)
PYRAMID_DETECTOR = "m2a.models.pyramid_detector:PyramidDetector"


def create_network(architecture: str, arguments: dict[str, Any], classes: int) -> nn.Module:
    """`arguments` are timm's, and `norm_eps` for a ViT's LayerNorms."""
    arguments = dict(arguments)
    if "img_size" in arguments and not isinstance(arguments["img_size"], int):
        arguments["img_size"] = tuple(arguments["img_size"])
    if "norm_eps" in arguments:
        arguments["norm_layer"] = partial(nn.LayerNorm, eps=arguments.pop("norm_eps"))
    try:
        return timm.create_model(architecture, num_classes=classes, **arguments)
    except (TypeError, AssertionError, ArithmeticError) as error:  # timm checks little by itself
        raise ValueError(f"timm can't build {architecture} from its arguments: {error}") from error


class Classifier:
    """How a task's network is built on one of timm's architectures."""

    def build(self, architecture: str, arguments: dict[str, Any], classes: int) -> Any:
        return create_network(architecture, arguments, classes)

    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> Any:
        """A network with a trained classifier's backbone."""
        classifier.reset_classifier(classes)
        return classifier

    def head(self, network: Any) -> nn.Module | None:
        """The module that turns features into logits, if there is a single one."""
        return head_of(network)

    def features(self, network: Any, images: Tensor) -> Any:
        """What the head takes."""
        return head_input(network, images)


class Segmenter(Classifier):
    def build(self, architecture: str, arguments: dict[str, Any], classes: int) -> Any:
        backbone = create_network(architecture, arguments, 0)
        if isinstance(backbone, VisionTransformer):
            return TokenSegmenter(backbone, classes)
        if isinstance(backbone, ResNet):
            dilated = create_network(architecture, arguments | {"output_stride": 8}, 0)
            return DeepLabV2(dilated, classes)
        raise ModelError(
            f"segmentation needs a ResNet or a ViT backbone, and {architecture} is neither"
        )

    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> Any:
        classifier.reset_classifier(0)
        network = self.build(architecture, arguments, classes)
        network.backbone.load_state_dict(classifier.state_dict())
        return network

    def head(self, network: Any) -> nn.Module | None:
        return getattr(network, "head", None)

    def features(self, network: Any, images: Tensor) -> Any:
        return network.features(images)


class BoxFinder(Classifier):
    def build(self, architecture: str, arguments: dict[str, Any], classes: int) -> Any:
        # By name, since that module is built from this one.
        return resolve_name(PYRAMID_DETECTOR)(architecture, arguments, classes)

    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> Any:
        classifier.reset_classifier(0)
        network = self.build(architecture, arguments, classes)
        network.start_from(classifier)
        return network

    def head(self, network: Any) -> None:
        """It has one for classes and one for boxes."""


def architecture_of(task: str) -> Classifier:
    return {"mask": Segmenter, "boxes": BoxFinder}.get(TASKS[task].gives, Classifier)()


class DeepLabV2(nn.Module):
    """A dilated ResNet under four atrous convolutions, summed. Logits are 1/8 of the input."""

    def __init__(self, backbone: Any, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = AtrousPyramid(backbone.num_features, classes)

    def features(self, images: Tensor) -> Tensor:
        features: Tensor = self.backbone.forward_features(images)
        return features

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


class AtrousPyramid(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            nn.Conv2d(channels, classes, 3, padding=rate, dilation=rate) for rate in DEEPLAB_RATES
        )

    def forward(self, features: Tensor) -> Tensor:
        first, *others = (branch(features) for branch in self.branches)
        total: Tensor = sum(others, start=first)
        return total


class TokenSegmenter(nn.Module):
    """A ViT whose every token predicts a 4 × 4 grid of its own patch, by one linear layer."""

    GRID = 4

    def __init__(self, backbone: Any, classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.head = nn.Sequential(
            nn.Conv2d(backbone.num_features, classes * self.GRID**2, 1), nn.PixelShuffle(self.GRID)
        )

    def features(self, images: Tensor) -> Tensor:
        return token_grid(self.backbone, images)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


def token_grid(vit: Any, images: Tensor) -> Tensor:
    """A ViT's last tokens, as (frames, channels, rows, columns)."""
    tokens = vit.forward_features(images)[:, vit.num_prefix_tokens :]
    grid: Tensor = tokens.transpose(1, 2).unflatten(2, vit.patch_embed.grid_size)
    return grid
