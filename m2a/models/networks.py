"""Untrained networks: timm's classifiers, and segmenters on top of them."""

from functools import partial
from typing import Any

import timm
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from m2a.errors import ModelError

DEEPLAB_RATES = (6, 12, 18, 24)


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


def create_segmenter(architecture: str, arguments: dict[str, Any], classes: int) -> nn.Module:
    backbone = create_network(architecture, arguments, 0)
    if isinstance(backbone, VisionTransformer):
        return TokenSegmenter(backbone, classes)
    if isinstance(backbone, ResNet):
        return DeepLabV2(create_network(architecture, arguments | {"output_stride": 8}, 0), classes)
    raise ModelError(
        f"segmentation needs a ResNet or a ViT backbone, and {architecture} is neither"
    )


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
