"""What the ONNX backend asks of a decoder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from m2a.media.framing import Region

Outputs = Mapping[str, Any]  # by name, as onnxruntime gives them


@dataclass(frozen=True)
class Canvas:
    """The input of one run."""

    frames: int
    height: int
    width: int
    region: Region  # of the frame in it; the rest is padding

    def in_pixels(self, shares: np.ndarray) -> np.ndarray:
        """From (boxes, 4) in shares of the whole input to the pixels that `Boxes` holds."""
        pixels: np.ndarray = shares * ((self.width, self.height) * 2)
        return pixels


class Decoder(ABC):
    reads: list[str] | None = None  # the outputs that it needs; None is all

    @staticmethod
    def other_inputs(canvas: Canvas) -> dict[str, np.ndarray]:
        """By name, whatever the file takes beside its images."""
        return {}

    @abstractmethod
    def decode(self, outputs: Outputs, canvas: Canvas) -> Tensor:
        """Logits, with a row for each frame."""


class Exported(Decoder):
    """`m2a export` writes a file that gives the task's logits itself."""

    def decode(self, outputs: Outputs, canvas: Canvas) -> Tensor:
        return torch.from_numpy(outputs["logits"])
