"""Training a classifier, a multi-label classifier or a segmenter, with Adam."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, TensorDataset

from m2a.data.labels import class_key
from m2a.data.masks import VOID, Mask
from m2a.data.samples import Sample
from m2a.data.scores import UNLABELLED, TagTally, Tally
from m2a.data.tags import Tags
from m2a.errors import ModelError
from m2a.media import read_image
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import image_layout
from m2a.models.networks import architecture_of
from m2a.train.reports import by_class, threshold_advice, track
from m2a.train.training import Trainer, Validation

SCALES = (0.75, 2.0)  # of the paper's segmentation recipe


class ClassTrainer(Trainer):
    def validate(self, samples: Sequence[Sample]) -> Validation:
        return self._validate(self.checkpoint.network, Examples(samples, self.checkpoint))

    def train(self, training: Sequence[Sample], validation: Sequence[Sample]) -> Validation:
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

        def epoch() -> Validation:
            batches = DataLoader(seen, self.batch_size, shuffle=True)
            for inputs, targets in track(batches, "training"):
                network.train(len(inputs) > 1)  # one frame gives BatchNorm nothing to measure
                optimizer.zero_grad()
                self._loss(network, inputs, targets)[0].backward()
                optimizer.step()
            return self._validate(network, held_out)

        return self.keep_best(network, epoch)

    @torch.no_grad()
    def _features(self, examples: Dataset[Any]) -> Dataset[Any]:
        """Run the frozen backbone once, so that a head's epochs don't have to."""
        features, outputs, targets = architecture_of(self.checkpoint.task).features, [], []
        for images, target in track(DataLoader(examples, self.batch_size), "features"):
            with self.autocast():
                found = features(self.checkpoint.network, images.to(self.device))
            outputs.append(found.to("cpu", torch.bfloat16))
            targets.append(target)
        return TensorDataset(torch.cat(outputs), torch.cat(targets))

    @torch.no_grad()
    def _validate(self, network: nn.Module, examples: Dataset[Any]) -> Validation:
        network.eval()
        tally = (TagTally if self.task.gives == "tags" else Tally)(len(self.checkpoint.labels))
        total, confidences, right = 0.0, [], []
        for inputs, targets in DataLoader(examples, self.batch_size):
            loss, answered, logits = self._loss(network, inputs, targets)
            tally.add(targets.numpy(), answered.cpu().numpy())
            total += loss.item() * len(inputs)
            confidences += self.task.confidence(logits).tolist()
            right += self.task.frame_mean(answered.cpu() == targets).tolist()
        score = self.task.scoring.score(tally)
        advice = [threshold_advice(confidences, right)] if self.task.one_class_per_frame else []
        table = by_class(tally, score, self.checkpoint.labels)
        return Validation(score, total / len(right), [table, *advice])

    def _loss(self, network: nn.Module, inputs: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        """The loss, the answered classes and the logits."""
        inputs, targets = inputs.to(self.device).float(), targets.to(self.device).long()
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=image_layout(self.device))
        with self.autocast():
            logits = network(inputs).float()
        return *self.task.scoring.supervised_loss(logits, targets), logits


class Examples(Dataset[tuple[Tensor, Tensor]]):
    """Normalised whole frames, each with its class index, a 0 or 1 for each class, or its mask."""

    def __init__(
        self, samples: Sequence[Sample], checkpoint: Checkpoint, augment: bool = False
    ) -> None:
        self.samples, self.preprocessing, self.augment = samples, checkpoint.preprocessing, augment
        self.indices = {class_key(label): index for index, label in enumerate(checkpoint.labels)}
        self.classes = len(checkpoint.labels)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        sample, size = self.samples[index], self.preprocessing.size
        picture = read_image(sample.path, least_side=self.preprocessing.least_side)
        image = self.preprocessing.normalise(self.preprocessing.frame(picture))
        flip = self.augment and bool(torch.rand(()) < 0.5)
        if isinstance(sample.truth, str):
            target = torch.tensor(self.indices[class_key(sample.truth)])
            return image.flip(-1) if flip else image, target
        if isinstance(sample.truth, Tags):
            target = torch.zeros(self.classes, dtype=torch.uint8)
            target[[self.indices[class_key(name)] for name in sample.truth.names]] = 1
            return image.flip(-1) if flip else image, target
        assert isinstance(sample.truth, Mask)
        mask = torch.from_numpy(sample.truth.read())
        mask = _resize(mask[None], size, "nearest-exact")[0].short()
        mask[mask == VOID] = UNLABELLED
        if self.augment:
            image, mask = _scale_and_crop(image, mask)
        return (image.flip(-1), mask.flip(-1)) if flip else (image, mask)


def _resize(planes: Tensor, size: Sequence[int], mode: str) -> Tensor:
    resized: Tensor = F.interpolate(planes[None].float(), list(size), mode=mode)[0]
    return resized


def _scale_and_crop(image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    scale = torch.empty(()).uniform_(*SCALES).item()
    scaled = [math.ceil(side * scale) for side in mask.shape]
    padding = []  # a negative one crops
    for side, wanted in zip(reversed(scaled), reversed(mask.shape), strict=True):
        before = round(torch.rand(()).item() * (wanted - side))
        padding += [before, wanted - side - before]
    mask = F.pad(_resize(mask[None], scaled, "nearest-exact")[0], padding, value=UNLABELLED)
    return F.pad(_resize(image, scaled, "bilinear"), padding), mask.short()
