"""What a network's last layer gives, and turning that into logits for two or more classes."""

from collections.abc import Callable, Hashable, Iterable
from typing import Literal, TypeVar

import torch
from torch import Tensor, nn

Node = TypeVar("Node", bound=Hashable)
# The last two are probabilities: of classes that exclude each other, or of each class by itself.
Scores = Literal["logits", "log_softmax", "softmax", "sigmoid"]

# Parts of operations' names, as ONNX and autograd have them.
LINEAR = ("conv", "gemm", "matmul", "mmbackward")
SQUASHING = ("sigmoid", "softmax", "expbackward", "tanh", "clip", "clamp", "linearclassifier")
LEAST_PROBABILITY = 1e-30
ROUNDING = 0.01


def probes(size: tuple[int, int]) -> Tensor:
    """Inputs faint and harsh, so that logits don't stay between 0 and 1 by chance."""
    noise = torch.rand(2, 3, *size, generator=torch.Generator())
    tint = torch.tensor([1.0, 0, -1])[:, None, None]
    return torch.stack([noise[0], 255 * noise[1], 4 * tint * noise[0], -4 * tint * noise[1]])


def last_operations(
    output: Node, name: Callable[[Node], str], inputs: Callable[[Node], Iterable[Node]]
) -> set[str]:
    """The names, in lower case, of a graph's operations between its last weights and an output."""
    waiting, seen, found = [output], {output}, set()
    while waiting:
        operation = name(node := waiting.pop()).lower()
        if not any(part in operation for part in LINEAR):
            found.add(operation)
            waiting += (new := set(inputs(node)) - seen)
            seen |= new
    return found


def kind_of(scores: Tensor, operations: set[str]) -> Scores:
    """From a network's scores for the `probes`, and its `last_operations`."""
    several, positive = scores.shape[1] > 1, scores.min() >= 0
    if several and scores.logsumexp(1).abs().max() < ROUNDING:
        return "log_softmax"
    if several and positive and any(_adds_up(scores, whole) for whole in (1, 100)):
        return "softmax"
    squashed = any(name == "exp" or part in name for name in operations for part in SQUASHING)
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


def add_negative_class(head: nn.Module) -> None:
    """As a hook, so that the weights and their fingerprint stay as they are."""
    head.register_forward_hook(_after_head)


def _after_head(head: nn.Module, inputs: object, log_odds: Tensor) -> Tensor:
    return with_negative_class(log_odds)
