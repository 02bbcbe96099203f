"""A classifier's one output with a score for each class."""

from dataclasses import dataclass

import torch
from torch import Tensor

from m2a.models.decoders.base import Canvas, Decoder, Outputs
from m2a.models.heads import Scores, as_logits, with_negative_class


@dataclass
class ScoreDecoder(Decoder):
    output: str
    keys: list[int | str] | None = None  # if it is a dict for each frame
    quantisation: tuple[float, float] | None = None  # scale and zero point
    is_rounded: bool = False  # to bytes, even if it is floats again
    scores: Scores = "logits"
    is_binary: bool = False  # whether its lone score stands for two classes

    def __post_init__(self) -> None:
        self.reads = [self.output]

    def decode(self, outputs: Outputs, canvas: Canvas) -> Tensor:
        values, rows = outputs[self.output], canvas.frames
        if self.keys:
            values = [[frame[key] for key in self.keys] for frame in values]
        scale, zero = self.quantisation or (1, 0)
        scores = scale * (torch.as_tensor(values).float() - zero)
        if scores.numel() == rows * max([*scores.shape[rows > 1 :], 1]):  # one row for each frame
            scores = scores.reshape(rows, -1)
        if self.scores == "softmax" and self.is_rounded:
            scores = _with_rounded_off_share(scores)
        logits = as_logits(scores, self.scores)
        return with_negative_class(logits) if self.is_binary else logits


def _with_rounded_off_share(probabilities: Tensor) -> Tensor:
    """Bytes round small probabilities to 0. Their sum mustn't go to the best class."""
    others = probabilities < probabilities.amax(1, keepdim=True)
    missing = (1 - probabilities.sum(1, keepdim=True)).clamp(min=0)
    return probabilities + others * missing / others.sum(1, keepdim=True).clamp(min=1)
