"""What a network's last layer gives, and turning that into logits for two or more classes."""

from collections.abc import Collection
from typing import Any, Literal

import torch
from torch import Tensor, nn

# The last two are probabilities: of classes that exclude each other, or of each class by itself.
Scores = Literal["logits", "log_softmax", "softmax", "sigmoid"]

# Parts of operations' names, in lower case, as ONNX and torch have them.
LINEAR = ("conv", "gemm", "matmul")
SQUASHING = ("sigmoid", "softmax", "tanh", "clip", "clamp", "linearclassifier")
LEAST_PROBABILITY = 1e-30
ROUNDING = 0.01


def head_of(network: Any) -> nn.Module | None:
    """Of one of timm's classifiers."""
    head = network.get_classifier() if hasattr(network, "get_classifier") else None
    return head if isinstance(head, nn.Module) else None  # a distilled model has two


def head_input(network: Any, images: Tensor) -> Any:
    return network.forward_head(network.forward_features(images), pre_logits=True)


def probes(size: tuple[int, int]) -> Tensor:
    """Inputs faint and harsh, so that logits don't stay between 0 and 1 by chance."""
    noise = torch.rand(2, 3, *size, generator=torch.Generator())
    tint = torch.tensor([1.0, 0, -1])[:, None, None]
    return torch.stack([noise[0], 255 * noise[1], 4 * tint * noise[0], -4 * tint * noise[1]])


def is_linear(operation: str) -> bool:
    return operation in ("mm", "addmm", "bmm", "mv", "addmv") or any(n in operation for n in LINEAR)


def kind_of(scores: Tensor, operations: Collection[str]) -> Scores:
    """From a network's scores for the `probes`, and the operations after its last weights."""

    def has(*parts: str) -> bool:
        return any(part in name for name in operations for part in parts)

    several, positive = scores.shape[1] > 1, scores.min() >= 0
    if several and scores.logsumexp(1).abs().max() < ROUNDING and has("log"):
        return "log_softmax"
    both_sides = scores.shape[1] == 2 and has("sub")  # of one sigmoid
    by_chance = has("sigmoid") and not (has("softmax", "div") or both_sides)
    adds_up = not by_chance and any(_adds_up(scores, whole) for whole in (1, 100))
    if several and positive and (adds_up or (has("softmax") and has("quantizelinear", "qlinear"))):
        return "softmax"
    squashed = has(*SQUASHING) or "exp" in operations
    return "sigmoid" if squashed and positive and scores.max() <= 1 else "logits"


def _adds_up(scores: Tensor, whole: float) -> bool:
    return bool((scores.sum(1) / whole - 1).abs().max() < ROUNDING)


def as_logits(scores: Tensor, kind: Scores) -> Tensor:
    if kind not in ("softmax", "sigmoid"):
        return scores
    logits = scores.float().clamp(min=LEAST_PROBABILITY).log()
    return logits if kind == "softmax" else logits - (1 - scores.float()).clamp(min=1e-8).log()


def with_negative_class(log_odds: Tensor) -> Tensor:
    """A softmax over these two gives the sigmoid of the one."""
    return torch.cat([torch.zeros_like(log_odds), log_odds], 1)
