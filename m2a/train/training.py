"""What all training shares: the device, early stopping, and the best epoch's weights."""

import argparse
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import nn

from m2a.data.samples import Sample
from m2a.errors import DataError
from m2a.models.backends.vit_savings import choose_attention
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import choose_device, choose_precision
from m2a.tasks import TASKS
from m2a.tasks.base import Score
from m2a.train.reports import say

DIVERGED = "training diverged; lower --learning-rate"


@dataclass(frozen=True)
class Validation:
    score: Score
    loss: float  # which breaks ties
    report: Sequence[object]
    threshold: float | None = None  # at which a detector counts best


class Trainer(ABC):
    loss_name = "loss"

    def __init__(self, checkpoint: Checkpoint, options: argparse.Namespace) -> None:
        self.checkpoint, self.options, self.task = checkpoint, options, TASKS[checkpoint.task]
        self.batch_size: int = options.batch_size or self.task.scoring.training_batch_size
        self.device = choose_device(options.device)
        self.precision = choose_precision(self.device, options.precision)
        choose_attention(checkpoint.network.to(self.device).eval(), self.device, self.precision)

    @abstractmethod
    def validate(self, samples: Sequence[Sample]) -> Validation: ...

    @abstractmethod
    def train(self, training: Sequence[Sample], validation: Sequence[Sample]) -> Validation:
        """Leave the checkpoint at its best epoch, and give that epoch's validation."""

    def keep_best(self, network: nn.Module, epoch: Callable[[], Validation]) -> Validation:
        best, best_rank = 0, (math.inf, math.inf)
        for number in range(1, self.options.epochs + 1):
            found = epoch()
            score, loss = found.score, found.loss
            result = f"validation {score.name} {score.overall:.1f} %, {self.loss_name} {loss:.3f}"
            say(f"epoch {number}: {result}")
            if not math.isfinite(loss):
                raise DataError(DIVERGED)
            rank = -score.overall if score.higher_is_better else score.overall, loss
            if rank < best_rank:
                best, best_rank, kept, tensors = number, rank, found, deepcopy(network.state_dict())
            if number - best >= self.options.patience:
                break
        network.load_state_dict(tensors)
        say(f"kept epoch {best}", *kept.report, sep="\n")
        return kept

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")
