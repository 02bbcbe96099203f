"""A stream's answers before teaching. Labels don't move its weights, so draws can share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from m2a import Stream, pipeline
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.models.passes import run_sync
from m2a.teaching.examples import Examples
from m2a.teaching.glimpses import Glimpses
from m2a.teaching.memory import Memory

BATCH_SIZE = 16
MURK_CONTRAST, MURK_COLOUR, MURK_NOISE = 0.45, (0.1, 0.25, 0.15), 0.06


def in_murk(image: Image.Image, random: np.random.Generator) -> Image.Image:
    levels = MURK_CONTRAST * np.asarray(image) / 255 + MURK_COLOUR
    levels += random.normal(0, MURK_NOISE, levels.shape)
    return Image.fromarray((255 * levels.clip(0, 1)).round().astype(np.uint8))


@dataclass(frozen=True)
class Recording:
    """Labels come from its first half, and its second is scored."""

    output: Output
    truths: Tensor
    memory: Memory  # after the first half

    @classmethod
    def of(
        cls, model: Model, images: Sequence[Image.Image], truths: Sequence[int], **settings: Any
    ) -> Self:
        state, wanted, half = Stream(model, **settings).state, model.preprocessing, len(images) // 2
        outputs, memories = list[Output](), []
        for part in (images[:half], images[half:]):
            for start in range(0, len(part), BATCH_SIZE):
                seen = [wanted.read(each, None, None) for each in part[start : start + BATCH_SIZE]]
                frames = wanted.batch(seen, [len(outputs)] * len(seen))
                answer, state = run_sync(model, pipeline.answer(model, state, frames))
                state = run_sync(model, pipeline.learn(model, state))
                outputs.append(answer.untaught_output)
            memories.append(state.memory)
        features = [each.features for each in outputs if each.features is not None]
        logits = torch.cat([each.logits for each in outputs])
        output = Output(logits, torch.cat(features) if features else None)
        return cls(output, torch.tensor(truths), memories[0])

    @property
    def half(self) -> int:
        return len(self.truths) // 2

    @cached_property
    def glimpses(self) -> Glimpses:
        return Glimpses.of(self.memory.model, self.output[list(range(self.half))])

    def taught(self, memory: Memory, rows: Sequence[int], labels: Sequence[int] = ()) -> Memory:
        """With their true labels, unless others are given."""
        truths = [[label] for label in labels or self.truths[list(rows)].tolist()]
        return memory.taught(Examples.labelled(self.glimpses[rows], rows, truths))

    def answers(self, memory: Memory) -> Tensor:
        """To the second half, as the pipeline teaches them."""
        found = []
        for rows in torch.arange(self.half, len(self.truths)).split(4 * BATCH_SIZE):
            memory = memory.after(output := self.output[rows.tolist()])
            found.append(memory.model.task.classes(memory.corrected(output)))
        return torch.cat(found)

    def error(self, memory: Memory | None = None) -> float:
        """In percent."""
        are_wrong = self.answers(memory or self.memory) != self.truths[self.half :]
        return 100 * float(are_wrong.float().mean())
