"""What all layouts of detectors share.

To add a layout, write a module in this folder with a subclass of `BoxDecoder`, and add the module's
name to `LAYOUTS` in `__init__.py`. That name is then a value of `--layout`. The subclass needs
`fits` and `boxes`, and overrides the attributes in which its exporter differs from Ultralytics.
`yolov8.py` is a short example, and `arrays.py` has helpers.

Resizing, padding, batches and suppression are done for it. So is an input that takes bytes or
halves, or has its channels last, since the file declares that.
"""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from m2a.errors import ModelError
from m2a.models.adapters import Channels
from m2a.models.decoders.arrays import Arrays, are_pixels, of_frame
from m2a.models.decoders.base import Canvas, Decoder, Outputs
from m2a.models.letterbox import Letterbox
from m2a.models.loaders.onnx_metadata import Metadata
from m2a.models.preprocessing import Preprocessing
from m2a.tasks.candidates import ABSENT

LEAST_SCORE = 0.001  # as exporters measure AP
CLASS_GAP = 1e5  # pixels by which classes are moved apart, so that one suppression does for all
# Suppression's work grows with the square of the boxes, and most of them are faint. So those are
# looked at only while a frame has fewer than `most_boxes`.
FAINT, MOST_COMPARED = 0.01, 10_000


class Boxes(NamedTuple):
    """Any number of them, in any order."""

    corners: np.ndarray  # (boxes, 4): left, top, right, bottom, in pixels of the network's input
    scores: np.ndarray  # (boxes,): from 0 to 1
    classes: np.ndarray  # (boxes,): indices from 0

    @classmethod
    def of_best_classes(
        cls, corners: np.ndarray, scores: np.ndarray, objectness: np.ndarray | float = 1.0
    ) -> Self:
        """`scores` is (boxes, classes)."""
        best = scores.argmax(1)
        return cls(corners, objectness * scores[np.arange(len(best)), best], best)


@dataclass
class BoxDecoder(Decoder):
    # How the exporter prepares a frame, with the size for a file that leaves it free. A plain
    # `Preprocessing` stretches the frame instead. Pixels from 0 to 255 have a std of 1 / 255.
    preprocessing: ClassVar[Preprocessing] = Letterbox((640, 640), mean=(0, 0, 0), std=(1, 1, 1))
    channels: ClassVar[Channels] = "rgb"
    # A box is dropped if its IoU with a better one is higher. None is for a file that needs none.
    most_overlap: ClassVar[float | None] = None
    by_class: ClassVar[bool] = True  # whether that better box must be of its class
    most_boxes: ClassVar[int] = 300

    metadata: Metadata
    sample: Arrays  # what the file gives for a frame of noise
    canvas: Canvas  # of that frame
    classes: int = 0  # the loader sets it

    @abstractmethod
    def fits(self) -> bool:
        """Whether the `sample` could be of this layout. It may be from any other file."""

    def is_certain(self) -> bool:
        """Whether a file that fits can be of no other layout, and so needs no `--layout`."""
        return False

    def count_classes(self) -> int | None:
        """None if the `sample` doesn't show it. Then the metadata's names or `--labels` do."""
        return None

    def names(self) -> dict[int, str]:
        """Those that the file states, by index."""
        return self.metadata.names(self.count_classes() or 0)

    def classes_among(self, values: int) -> int:
        """Ultralytics' segment and pose exports have more values for a box after its classes."""
        if self.metadata.task in ("segment", "pose"):
            return len(self.metadata.names())
        masks = self.sample.get("output1", np.empty(0))
        return values - (len(masks) if masks.ndim == 3 else 0)

    @abstractmethod
    def boxes(self, outputs: Arrays, canvas: Canvas) -> Boxes:
        """One frame's, and at loading the `sample`'s. It may leave out any under `LEAST_SCORE`."""

    def check(self) -> None:
        """What the `sample`'s boxes show of a wrong number of classes, or of a wrong layout."""
        corners, scores, classes = self.boxes(self.sample, self.canvas)
        name, found = self.metadata.name, classes[scores > 0]
        if (unnamed := found[(found < 0) | (found >= self.classes)]).size:
            raise ModelError(
                f"{name} gives the class {unnamed.max():.0f}, and its labels are for 0 to "
                f"{self.classes - 1}"
            )
        if corners.any() and not are_pixels(corners):
            raise ModelError(f"{name} gives boxes in shares, where its layout expects pixels")

    def decode(self, outputs: Outputs, canvas: Canvas) -> Tensor:
        """The tensor of `tasks/candidates.py`, filled in place, since it is mostly empty."""
        logits = np.full((canvas.frames, self.classes + 4, self.most_boxes), ABSENT, np.float32)
        logits[:, -4:] = 0
        left, top, right, bottom = canvas.region
        for row, candidates in enumerate(logits):
            frame = of_frame(outputs, row, canvas.frames)
            corners, scores, classes = self._kept(self.boxes(frame, canvas))
            scores, slots = scores.clip(max=1 - 1e-7), np.arange(len(scores))
            shares = (corners - (left, top) * 2) / ((right - left, bottom - top) * 2)
            candidates[classes, slots] = np.log(scores / (1 - scores))
            candidates[-4:, : len(slots)] = shares.clip(0, 1).T
        return torch.from_numpy(logits)

    def _kept(self, found: Boxes) -> Boxes:
        """The best first."""
        corners, scores, classes = found.corners, found.scores, found.classes.astype(int)
        rows = np.flatnonzero(scores >= LEAST_SCORE)
        compared = min(max(np.count_nonzero(scores >= FAINT), self.most_boxes), MOST_COMPARED)
        rows = rows[np.argsort(-scores[rows])[:compared]]
        named = (classes[rows] >= 0) & (classes[rows] < self.classes)
        if not named.all():
            warnings.warn("boxes are left out, since --labels lacks their classes", stacklevel=1)
        rows = rows[named & np.isfinite(corners[rows]).all(1)]
        if self.most_overlap is not None:
            apart = corners[rows] + self.by_class * CLASS_GAP * classes[rows, None]
            tensors = torch.from_numpy(apart), torch.from_numpy(scores[rows].astype(float))
            rows = rows[nms(*tensors, self.most_overlap).numpy()]
        rows = rows[: self.most_boxes]
        return Boxes(corners[rows], scores[rows], classes[rows])
