"""A detector on a classifier's backbone: torchvision's FCOS head, over a small feature pyramid.

The pyramid is made from the backbone's last features alone, as in ViTDet (Li et al., 2022). So a
frozen backbone needs one pass for each training frame.
"""

from pathlib import Path
from typing import Any

from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torchvision.models.detection import FCOS
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOSHead

from m2a.errors import ModelError
from m2a.models.adapters import Detector, write_weights
from m2a.models.loaders.from_torchvision import TorchvisionDetector
from m2a.models.networks import create_network, token_grid

WIDTH = 96  # of the pyramid and the head
HEAD_LAYERS = 2
RESNET_STRIDE = 16
LEAST_SCORE = 0.05


class Trunk(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Any:
        is_vit = isinstance(self.network, VisionTransformer)
        return token_grid(self.network, images) if is_vit else self.network.forward_features(images)


class Pyramid(nn.Module):
    """Features at twice, once and half the trunk's resolution."""

    out_channels = WIDTH

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.trunk, channels = Trunk(network), network.num_features
        levels: list[list[nn.Module]] = [
            [nn.Conv2d(channels, 4 * WIDTH, 1), nn.PixelShuffle(2)],
            [nn.Conv2d(channels, WIDTH, 1)],
            [nn.Conv2d(channels, WIDTH, 2, stride=2)],
        ]
        self.levels = nn.ModuleList(nn.Sequential(*each, nn.GroupNorm(1, WIDTH)) for each in levels)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features = self.trunk(images)
        # In bf16, FCOS would round its anchors.
        return {str(place): level(features).float() for place, level in enumerate(self.levels)}


class PyramidDetector(TorchvisionDetector):
    library = "timm"
    background = ()

    def __init__(self, architecture: str, arguments: dict[str, Any], classes: int) -> None:
        network: Any = create_network(architecture, arguments, 0)
        if isinstance(network, VisionTransformer):
            stride = network.patch_embed.patch_size[0]
        elif isinstance(network, ResNet):
            stride = RESNET_STRIDE
            network = create_network(architecture, arguments | {"output_stride": stride}, 0)
        else:
            raise ModelError(
                f"detection needs a detector, a ResNet or a ViT, and {architecture} is none"
            )
        fcos = FCOS(
            Pyramid(network),
            classes,
            anchor_generator=AnchorGenerator(
                ((stride // 2,), (stride,), (2 * stride,)), ((1,),) * 3
            ),
            head=FCOSHead(WIDTH, 1, classes, HEAD_LAYERS),
            score_thresh=LEAST_SCORE,
            size_divisible=1,
        )
        super().__init__(fcos, architecture)
        self.arguments = arguments

    @property
    def backbone(self) -> nn.Module:
        trunk: nn.Module = self.inner.backbone.trunk
        return trunk

    def start_from(self, classifier: nn.Module) -> None:
        self.inner.backbone.trunk.network.load_state_dict(classifier.state_dict())
        names = (name for name, _ in self.inner.named_parameters())
        self.untrained = frozenset(name for name in names if not name.startswith("backbone.trunk"))

    def with_classes(self, labels: list[str], known: dict[int, int]) -> Detector:
        other = PyramidDetector(self.architecture, self.arguments, len(labels))
        tensors = other.inner.state_dict()
        for name, trained in self.inner.state_dict().items():
            if ".cls_logits." in name:
                tensors[name][list(known)] = trained[list(known.values())]
                other.untrained |= {name} if len(known) < len(labels) else set()
            else:
                tensors[name].copy_(trained)
        return other

    def describe(self) -> dict[str, Any]:
        return self.arguments

    def write_weights(self, folder: Path) -> None:
        write_weights(self, folder)
