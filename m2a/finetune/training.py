"""The training loop: Adam, early stopping, and the best checkpoint."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from rich.progress import Progress
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from m2a.data.scores import Tally
from m2a.errors import DataError
from m2a.models.hardware import image_layout
from m2a.tasks import Task

Examples = Dataset[Any]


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

    def fit(self, network: nn.Module, training: Examples, validation: Examples) -> Tally:
        """Leave the network at its best epoch, and return that epoch's validation tally."""
        optimizer = torch.optim.Adam(network.parameters(), self.learning_rate)
        batches = DataLoader(training, self.batch_size, shuffle=True)
        bar = self.progress.add_task("", total=len(batches))
        best = None
        for epoch in range(1, self.epochs + 1):
            self.progress.reset(bar, description=f"epoch {epoch}")
            for inputs, targets in batches:
                # One frame gives BatchNorm nothing to measure.
                network.train(len(inputs) > 1)
                optimizer.zero_grad()
                self._loss(network, inputs, targets)[0].backward()
                optimizer.step()
                self.progress.advance(bar)
            tally, loss = self.validate(network, validation)
            if not torch.tensor(loss).isfinite():
                raise DataError("training diverged; lower --learning-rate")
            score = self.task.score(tally)
            self.progress.console.print(
                f"epoch {epoch}: validation {score.name} {score.overall:.1f} %, loss {loss:.3f}"
            )
            rank = (-score.overall if score.higher_is_better else score.overall, loss)
            if best is None or rank < best[0]:
                best = (rank, epoch, tally, deepcopy(network.state_dict()))
            if epoch - best[1] >= self.patience:
                break
        assert best is not None
        network.load_state_dict(best[3])
        self.progress.console.print(f"kept epoch {best[1]}")
        return best[2]

    @torch.no_grad()
    def cache(self, features: Callable[[Tensor], Tensor], examples: Examples) -> Examples:
        """Run the frozen backbone once, so that a head's epochs don't have to."""
        batches = DataLoader(examples, self.batch_size)
        outputs, targets = [], []
        for images, target in self.progress.track(batches, description="features"):
            with self._autocast():
                outputs.append(features(images.to(self.device)).to("cpu", torch.bfloat16))
            targets.append(target)
        return TensorDataset(torch.cat(outputs), torch.cat(targets))

    @torch.no_grad()
    def validate(self, network: nn.Module, examples: Examples) -> tuple[Tally, float]:
        """The tally, and the mean loss."""
        network.eval()
        tally, total, count = Tally(self.classes), 0.0, 0
        for inputs, targets in DataLoader(examples, self.batch_size):
            loss, answered = self._loss(network, inputs, targets)
            tally.add(targets.numpy(), answered.cpu().numpy())
            total, count = total + loss.item() * len(inputs), count + len(inputs)
        return tally, total / count

    def _loss(self, network: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        inputs, targets = inputs.to(self.device).float(), targets.to(self.device).long()
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=image_layout(self.device))
        with self._autocast():
            logits = network(inputs).float()
        return self.task.supervised_loss(logits, targets)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)
