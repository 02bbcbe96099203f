"""What all training shares: the device, early stopping, and the best epoch's weights."""

import argparse
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from typing import TypeVar

import torch
from rich.progress import Progress
from torch import nn

from m2a.data.samples import Sample
from m2a.errors import DataError
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import choose_device, choose_precision
from m2a.models.vit import choose_attention
from m2a.tasks import TASKS
from m2a.tasks.base import Score

T = TypeVar("T")

DIVERGED = "training diverged; lower --learning-rate"


class Trainer(ABC):
    loss_name = "loss"  # of the one that an epoch gives

    def __init__(
        self, checkpoint: Checkpoint, options: argparse.Namespace, progress: Progress
    ) -> None:
        self.checkpoint, self.options, self.task = checkpoint, options, TASKS[checkpoint.task]
        self.batch_size: int = options.batch_size or self.task.scoring.training_batch_size
        self.device = choose_device(options.device)
        self.precision = choose_precision(self.device, options.precision)
        self.progress, self.print = progress, progress.console.print
        choose_attention(checkpoint.network.to(self.device).eval(), self.device, self.precision)

    @abstractmethod
    def score(self, validation: Sequence[Sample]) -> Score: ...

    @abstractmethod
    def train(self, training: Sequence[Sample], validation: Sequence[Sample]) -> Score:
        """Leave the checkpoint at its best epoch, and print that epoch's validation."""

    def keep_best(self, network: nn.Module, epoch: Callable[[], tuple[Score, float, T]]) -> T:
        """An epoch gives its score, a loss that breaks ties, and what its validation found."""
        best, best_rank = 0, (math.inf, math.inf)
        for number in range(1, self.options.epochs + 1):
            score, loss, found = epoch()
            result = f"validation {score.name} {score.overall:.1f} %, {self.loss_name} {loss:.3f}"
            self.print(f"epoch {number}: {result}")
            if not math.isfinite(loss):
                raise DataError(DIVERGED)
            rank = -score.overall if score.higher_is_better else score.overall, loss
            if rank < best_rank:
                best, best_rank, kept, tensors = number, rank, found, deepcopy(network.state_dict())
            if number - best >= self.options.patience:
                break
        network.load_state_dict(tensors)
        self.print(f"kept epoch {best}")
        return kept

    def track(self, batches: Iterable[T], description: str) -> Iterator[T]:
        yield from self.progress.track(batches, description=description)
        self.progress.remove_task(self.progress.task_ids[-1])

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")
