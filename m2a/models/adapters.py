"""What makes another library's network look like ours: normalised images in, one tensor out."""

from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import save
from torch import Tensor, nn

from m2a.models.heads import Scores, as_logits

WEIGHTS = "model.safetensors"
LUMA = (0.299, 0.587, 0.114)  # as Pillow and OpenCV make an image grey

Channels = Literal["rgb", "bgr", "grey"]


class Adapter(nn.Module):
    channels: Channels = "rgb"
    scores: Scores = "logits"
    pad: tuple[int, int] | None = None  # the checkpoint sets it from its preprocessing

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, images: Tensor) -> Any:
        scores = self.inner(in_channels(images, self.channels))
        if isinstance(scores, Tensor) and scores.ndim < 2:  # a lone output, squeezed
            scores = scores.reshape(len(images), -1)
        return as_logits(scores, self.scores)

    def last_layer(self, classes: int) -> nn.Module | None:
        """The last that could give the scores. Two classes may share one."""
        linear = (each for each in reversed([*self.modules()]) if isinstance(each, nn.Linear))
        return next((each for each in linear if max(each.out_features, 2) == classes), None)


class Detector(Adapter):
    """Its output is that of `tasks/candidates.py`."""

    library: str
    background: tuple[str, ...] = ()  # what the library lists ahead of the real classes
    untrained: frozenset[str] = frozenset()  # the names of what `with_classes` has started afresh

    @property
    def backbone(self) -> nn.Module:
        """The part that `--head-only` leaves alone."""
        raise NotImplementedError

    @property
    def feature_extractors(self) -> list[nn.Module]:
        """The parts that place no boxes, and so may run in bf16."""
        return [self.backbone]

    def loss(self, images: Tensor, corners: list[Tensor], classes: list[Tensor]) -> Tensor:
        """The library's own, for each frame's true boxes in shares of it."""
        raise NotImplementedError

    def with_classes(self, labels: list[str], known: dict[int, int]) -> "Detector":
        """A copy with another head. `known` leads from its classes to those of this one."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """What its library needs, beside the architecture's name, to build it again."""
        return {}

    def write_weights(self, folder: Path) -> None:
        write_weights(self.inner, folder)


def in_channels(images: Tensor, channels: Channels) -> Tensor:
    """From RGB."""
    if channels == "grey":
        red, green, blue = torch.split(images, 1, 1)
        return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
    return images.flip(1) if channels == "bgr" else images


def takes_grey(network: nn.Module) -> bool:
    first = next((layer for layer in network.modules() if isinstance(layer, nn.Conv2d)), None)
    return first is not None and first.in_channels == 1


def write_weights(network: nn.Module, folder: Path) -> None:
    tensors = {key: t.cpu().contiguous() for key, t in network.state_dict().items()}
    # Not by `save_file`, whose file only its owner may read, whatever the umask.
    (folder / WEIGHTS).write_bytes(save(tensors))
