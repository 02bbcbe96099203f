"""Training a detector, with its own library's loss."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import psutil
import torch
from PIL import Image
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from m2a.data.box_scores import CLASS, CROWD, BoxTally, load_scorer
from m2a.data.boxes import Boxes
from m2a.data.labels import match_labels
from m2a.data.samples import Sample
from m2a.errors import DataError
from m2a.media import read_image
from m2a.models.adapters import Detector
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import image_layout, in_bf16
from m2a.tasks.base import Score
from m2a.tasks.candidates import Candidates
from m2a.train.reports import by_class_of_box, track
from m2a.train.training import DIVERGED, Trainer, Validation

# As DETR's authors train it.
BACKBONE_RATE = 0.1  # of the learning rate
GRADIENT_LIMIT = 0.1
WEIGHT_DECAY = 1e-4

NEW_HEAD_RATE = 20  # times the learning rate, since it has everything to learn
WARM_UP_STEPS = 50
CACHE_SHARE = 0.5  # of the free memory; frames past that go through the backbone each time


@dataclass(frozen=True)
class Example:
    sample: Sample
    rows: Tensor  # as `Boxes.rows` gives them
    size: tuple[int, int]  # of the network's input
    flipped: bool = False

    def mirrored(self) -> "Example":
        rows = self.rows.clone()
        rows[:, [0, 2]] = 1 - rows[:, [2, 0]]
        return replace(self, rows=rows, flipped=not self.flipped)


class DetectorTrainer(Trainer):
    """With `head_only`, the backbone is frozen, and sees each frame once each way round."""

    loss_name = "training loss"

    def __init__(self, checkpoint: Checkpoint, options: argparse.Namespace) -> None:
        load_scorer()  # a missing extra shows before the training
        super().__init__(checkpoint, options)
        assert isinstance(checkpoint.network, Detector)
        self.network = checkpoint.network.requires_grad_()
        self.network.backbone.requires_grad_(not options.head_only)
        self._features: dict[tuple[int, bool], Any] = {}
        self._room = CACHE_SHARE * psutil.virtual_memory().available

    def validate(self, samples: Sequence[Sample]) -> Validation:
        return self._validate(self._examples(samples), loss=0)

    def train(self, training: Sequence[Sample], validation: Sequence[Sample]) -> Validation:
        seen, held_out = self._examples(training), self._examples(validation)
        steps, optimizer = len(self._batches(seen)), self._optimizer()
        schedule = LambdaLR(optimizer, partial(_rate, steps * self.options.epochs))
        if self.options.head_only:
            self._fill_cache(seen + [example.mirrored() for example in seen])

        def epoch() -> Validation:
            shuffled, loss = [seen[place] for place in torch.randperm(len(seen))], 0.0
            batches = self._batches([e.mirrored() if torch.rand(()) < 0.5 else e for e in shuffled])
            for place in track(torch.randperm(steps).tolist(), "training"):
                loss += self._step(batches[place], optimizer) / steps
                schedule.step()
            return self._validate(held_out, loss)

        best = self.keep_best(self.network, epoch)
        self.checkpoint.threshold = best.threshold
        return best

    def _examples(self, samples: Sequence[Sample]) -> list[Example]:
        labels, skipped = self.checkpoint.labels, len(self.network.background)
        truths = [sample.truth for sample in samples if isinstance(sample.truth, Boxes)]
        found = match_labels((b.label for truth in truths for b in truth.boxes), labels[skipped:])
        indices, examples = {name: skipped + index for name, index in found.items()}, []
        for sample, truth in zip(samples, truths, strict=True):
            width, height = read_image(sample.path, least_side=32).info["size"]
            size = self.checkpoint.preprocessing.input_size(width / height)
            examples.append(Example(sample, torch.from_numpy(truth.rows(indices)).float(), size))
        return examples

    @torch.no_grad()
    def _validate(self, examples: list[Example], loss: float) -> Validation:
        self.network.eval()
        tally = BoxTally(len(self.checkpoint.labels))
        for batch in self._batches(examples):
            with self._images(batch) as images:
                found = Candidates.of(self.network(images).cpu())
            if not found.corners.isfinite().all():
                raise DataError(DIVERGED)
            scored = torch.stack([found.classes, found.confidences], 2)
            rows = torch.cat([found.corners.clamp(0, 1), scored], 2)
            for example, own in zip(batch, rows, strict=True):
                tally.add(example.rows.numpy(), own.numpy(), threshold=0.5)
        tally = tally.counted_from(threshold := tally.best_threshold())
        score = Score("AP", "boxes", tally.ap, tally.class_aps, higher_is_better=True)
        table = by_class_of_box(tally, self.checkpoint.labels)
        advice = f"It counts best at a threshold of {threshold}, which is now its own."
        return Validation(score, loss, [table, advice], threshold)

    @torch.no_grad()
    def _fill_cache(self, examples: list[Example]) -> None:
        self.network.eval()
        for batch in track(self._batches(examples), "features"):
            if self._room > 0:
                with self._images(batch) as images, self.autocast():
                    self.network(images)

    def _optimizer(self) -> torch.optim.Optimizer:
        rate, network = self.options.learning_rate or 1e-4, self.network
        of_backbone, by_factor = set(network.backbone.parameters()), defaultdict(list)
        for name, weight in network.inner.named_parameters():
            factor = NEW_HEAD_RATE if name in network.untrained else 1
            if weight.requires_grad:
                by_factor[BACKBONE_RATE if weight in of_backbone else factor].append(weight)
        groups = [{"params": weights, "lr": factor * rate} for factor, weights in by_factor.items()]
        return torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)

    def _step(self, batch: list[Example], optimizer: torch.optim.Optimizer) -> float:
        for module in self.network.modules():
            # A few frames would give BatchNorm poor statistics.
            module.training = not isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
        self.network.backbone.eval()
        single = [e.rows[e.rows[:, CROWD] == 0].to(self.device) for e in batch]
        corners, classes = [r[:, :CLASS] for r in single], [r[:, CLASS].long() for r in single]
        with self._images(batch) as images, self.autocast():
            try:
                loss = self.network.loss(images, corners, classes)
            except ValueError as error:  # the library's matching meets boxes that aren't finite
                raise DataError(f"{DIVERGED} ({' '.join(str(error).split())[:80]})") from error
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), GRADIENT_LIMIT, foreach=True)
        optimizer.step()
        return loss.item()

    def _batches(self, examples: list[Example]) -> list[list[Example]]:
        """Frames of one size go together, so that none is padded."""
        by_size, most = defaultdict(list), self.batch_size
        for example in examples:
            by_size[example.size].append(example)
        return [
            alike[start : start + most]
            for alike in by_size.values()
            for start in range(0, len(alike), most)
        ]

    @contextmanager
    def _images(self, batch: list[Example]) -> Iterator[Tensor]:
        """The batch's images. Inside the block, the backbone answers from its cache if it can."""
        backbone, device = self.network.backbone, self.device
        keys = [(id(example.sample), example.flipped) for example in batch]
        run = backbone.forward
        run = partial(in_bf16, device, run) if self.precision == "bf16" else run

        def forward(*inputs: Any, **options: Any) -> Any:
            if cached:
                return tree_map(partial(_joined, device), *(self._features[key] for key in keys))
            features = run(*inputs, **options)
            self._remember(keys, features)
            return features

        cached = all(key in self._features for key in keys)
        blank = torch.zeros((), device=device).expand(len(batch), 3, *batch[0].size)
        images = blank if cached else torch.cat([self._image(example) for example in batch])
        backbone.forward = forward
        try:
            yield images if cached else images.to(device, memory_format=image_layout(device))
        finally:
            del backbone.forward

    def _image(self, example: Example) -> Tensor:
        preprocessing = self.checkpoint.preprocessing
        picture = read_image(example.sample.path, least_side=preprocessing.least_side)
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if example.flipped else picture
        fixed = replace(preprocessing, size=example.size, keep_aspect=False)
        return fixed.normalise(fixed.frame(picture)[None])

    def _remember(self, keys: list[tuple[int, bool]], features: Any) -> None:
        for row, key in enumerate(keys):
            if self.options.head_only and self._room > 0 and key not in self._features:
                self._features[key] = kept = tree_map_only(Tensor, partial(_kept, row), features)
                self._room -= sum(t.nbytes for t in tree_leaves(kept) if isinstance(t, Tensor))


def _rate(steps: int, step: int) -> float:
    """A short warm-up, and then half a cosine down to nothing."""
    warmed = min((step + 1) / min(WARM_UP_STEPS, steps), 1)
    return warmed * (1 + math.cos(math.pi * step / steps)) / 2


def _kept(row: int, values: Tensor) -> Tensor:
    kind = torch.bfloat16 if values.is_floating_point() else values.dtype
    return values[row : row + 1].to("cpu", kind, copy=True)


def _joined(device: torch.device, *rows: Any) -> Any:
    if not isinstance(rows[0], Tensor):
        return rows[0]
    joined = torch.cat(rows).to(device)
    return joined.float() if joined.is_floating_point() else joined
