"""The training loop: Adam, early stopping, and the best checkpoint."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from m2a.data.files import Note
from m2a.data.scores import TagTally, Tally
from m2a.errors import DataError
from m2a.models.hardware import image_layout
from m2a.tasks.base import Score, Task

Examples = Dataset[Any]
T = TypeVar("T")

DIVERGED = "training diverged; lower --learning-rate"


@dataclass(frozen=True)
class Validation:
    tally: Tally
    loss: float  # the mean
    confidences: list[float]  # by frame
    right: list[float]  # the share of each frame's answers


class BestEpoch(Generic[T]):
    """The weights with the best validation score so far, and what their validation found."""

    def __init__(self) -> None:
        self.epoch, self._rank = 0, (math.inf, math.inf)

    def offer(self, epoch: int, score: Score, loss: float, network: nn.Module, found: T) -> None:
        if not math.isfinite(loss):
            raise DataError(DIVERGED)
        rank = (-score.overall if score.higher_is_better else score.overall, loss)
        if rank < self._rank:
            self.epoch, self._rank, self._found = epoch, rank, found
            self._tensors = deepcopy(network.state_dict())

    def restore(self, network: nn.Module, note: Note) -> T:
        network.load_state_dict(self._tensors)
        note(f"kept epoch {self.epoch}")
        return self._found


@dataclass(frozen=True)
class Trainer:
    task: Task
    classes: int
    epochs: int
    patience: int
    batch_size: int
    learning_rate: float
    device: torch.device
    bf16: bool
    progress: Progress

    def fit(self, network: nn.Module, training: Examples, validation: Examples) -> Validation:
        """Leave the network at its best epoch, and return that epoch's validation."""
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate)
        batches = DataLoader(training, self.batch_size, shuffle=True)
        bar = self.progress.add_task("", total=len(batches))
        best = BestEpoch[Validation]()
        for epoch in range(1, self.epochs + 1):
            self.progress.reset(bar, description=f"epoch {epoch}")
            for inputs, targets in batches:
                # One frame gives BatchNorm nothing to measure.
                network.train(len(inputs) > 1)
                optimizer.zero_grad()
                self._loss(network, inputs, targets)[0].backward()
                optimizer.step()
                self.progress.advance(bar)
            found = self.validate(network, validation)
            score, loss = self.task.scoring.score(found.tally), found.loss
            self.progress.console.print(
                f"epoch {epoch}: validation {score.name} {score.overall:.1f} %, loss {loss:.3f}"
            )
            best.offer(epoch, score, loss, network, found)
            if epoch - best.epoch >= self.patience:
                break
        return best.restore(network, self.progress.console.print)

    @torch.no_grad()
    def cache(self, features: Callable[[Tensor], Tensor], examples: Examples) -> Examples:
        """Run the frozen backbone once, so that a head's epochs don't have to."""
        batches = DataLoader(examples, self.batch_size)
        outputs, targets = [], []
        for images, target in self.progress.track(batches, description="features"):
            with self.autocast():
                outputs.append(features(images.to(self.device)).to("cpu", torch.bfloat16))
            targets.append(target)
        return TensorDataset(torch.cat(outputs), torch.cat(targets))

    @torch.no_grad()
    def validate(self, network: nn.Module, examples: Examples) -> Validation:
        network.eval()
        tally = (TagTally if self.task.gives == "tags" else Tally)(self.classes)
        total, confidences, right = 0.0, [], []
        for inputs, targets in DataLoader(examples, self.batch_size):
            loss, answered, logits = self._loss(network, inputs, targets)
            tally.add(targets.numpy(), answered.cpu().numpy())
            total += loss.item() * len(inputs)
            confidences += self.task.confidence(logits).tolist()
            right += self.task.frame_mean(answered.cpu() == targets).tolist()
        return Validation(tally, total / len(right), confidences, right)

    def _loss(self, network: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The loss, the answered classes and the logits."""
        inputs, targets = inputs.to(self.device).float(), targets.to(self.device).long()
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=image_layout(self.device))
        with self.autocast():
            logits = network(inputs).float()
        return *self.task.scoring.supervised_loss(logits, targets), logits

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
