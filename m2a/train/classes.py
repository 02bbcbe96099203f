"""Training a classifier, a multi-label classifier or a segmenter, with Adam."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from m2a.data.samples import Sample
from m2a.data.scores import TagTally, Tally
from m2a.errors import ModelError
from m2a.models.hardware import image_layout
from m2a.models.networks import architecture_of
from m2a.tasks.base import Score
from m2a.train import reports
from m2a.train.examples import Examples
from m2a.train.training import Trainer


@dataclass(frozen=True)
class Validation:
    tally: Tally
    confidences: list[float]  # by frame
    right: list[float]  # the share of each frame's answers


class ClassTrainer(Trainer):
    def score(self, validation: Sequence[Sample]) -> Score:
        return self._validate(self.checkpoint.network, Examples(validation, self.checkpoint))[0]

    def train(self, training: Sequence[Sample], validation: Sequence[Sample]) -> Score:
        head_only, checkpoint = self.options.head_only, self.checkpoint
        head_of = architecture_of(checkpoint.task).head
        network = head_of(checkpoint.network) if head_only else checkpoint.network
        if network is None:
            raise ModelError(f"{checkpoint.name} has no single head; leave out --head-only")
        seen: Dataset[Any] = Examples(training, checkpoint, augment=not head_only)
        held_out: Dataset[Any] = Examples(validation, checkpoint)
        if head_only:
            seen, held_out = self._features(seen), self._features(held_out)
        rate = self.options.learning_rate or (1e-3 if head_only else 1e-4)
        optimizer = torch.optim.Adam(network.parameters(), rate)

        def epoch() -> tuple[Score, float, Validation]:
            batches = DataLoader(seen, self.batch_size, shuffle=True)
            for inputs, targets in self.track(batches, "training"):
                network.train(len(inputs) > 1)  # one frame gives BatchNorm nothing to measure
                optimizer.zero_grad()
                self._loss(network, inputs, targets)[0].backward()
                optimizer.step()
            return self._validate(network, held_out)

        found = self.keep_best(network, epoch)
        score = self.task.scoring.score(found.tally)
        self.print(reports.by_class(found.tally, score, checkpoint.labels))
        if self.task.one_class_per_frame:
            self.print(reports.threshold_advice(found.confidences, found.right))
        return score

    @torch.no_grad()
    def _features(self, examples: Dataset[Any]) -> Dataset[Any]:
        """Run the frozen backbone once, so that a head's epochs don't have to."""
        features, outputs, targets = architecture_of(self.checkpoint.task).features, [], []
        for images, target in self.track(DataLoader(examples, self.batch_size), "features"):
            with self.autocast():
                found = features(self.checkpoint.network, images.to(self.device))
            outputs.append(found.to("cpu", torch.bfloat16))
            targets.append(target)
        return TensorDataset(torch.cat(outputs), torch.cat(targets))

    @torch.no_grad()
    def _validate(
        self, network: nn.Module, examples: Dataset[Any]
    ) -> tuple[Score, float, Validation]:
        network.eval()
        tally = (TagTally if self.task.gives == "tags" else Tally)(len(self.checkpoint.labels))
        total, confidences, right = 0.0, [], []
        for inputs, targets in DataLoader(examples, self.batch_size):
            loss, answered, logits = self._loss(network, inputs, targets)
            tally.add(targets.numpy(), answered.cpu().numpy())
            total += loss.item() * len(inputs)
            confidences += self.task.confidence(logits).tolist()
            right += self.task.frame_mean(answered.cpu() == targets).tolist()
        found = Validation(tally, confidences, right)
        return self.task.scoring.score(tally), total / len(right), found

    def _loss(self, network: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The loss, the answered classes and the logits."""
        inputs, targets = inputs.to(self.device).float(), targets.to(self.device).long()
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=image_layout(self.device))
        with self.autocast():
            logits = network(inputs).float()
        return *self.task.scoring.supervised_loss(logits, targets), logits
