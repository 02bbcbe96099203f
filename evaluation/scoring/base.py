"""What each kind of truth provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from m2a.data.boxes import Boxes
from m2a.data.samples import Sample
from m2a.errors import DataError

Reply = Mapping[str, Any]  # for one frame


@dataclass(frozen=True)
class Answer:
    truth: np.ndarray
    predicted: np.ndarray
    error: float  # in percent, or in boxes
    confidence: float = 0


@dataclass
class Scorer(ABC):
    """It reads replies beside the truth, and keeps the score of one domain."""

    labels: Sequence[str]
    settings: Mapping[str, Any] = field(default_factory=dict)  # of the stream, over the model's
    frames: Sequence[object] = ()  # of the domain. Some may be the same
    query: ClassVar[Mapping[str, float]] = {}  # of each request
    applies: ClassVar[Collection[str]] = ()  # settings that the server isn't to apply

    @abstractmethod
    def truths(self, samples: Sequence[Sample]) -> Sequence[Any]:
        """In the model's terms. Data of another kind is refused."""

    @abstractmethod
    def read(self, truth: Any, reply: Reply, sent: bytes) -> Answer: ...

    @abstractmethod
    def add(self, answer: Answer) -> None: ...

    @abstractmethod
    def figures(self) -> dict[str, Any]: ...

    @abstractmethod
    def to_json(self) -> list[Any]: ...

    @abstractmethod
    def restore(self, stored: list[Any]) -> None: ...

    def draw(self, sent: bytes, answer: Answer) -> list[Image.Image]:
        """The frame, the truth and the answer, if they have places in it."""
        return []

    def by_label(self, figures: Mapping[int, float]) -> dict[str, float]:
        return {self.labels[index]: figure for index, figure in figures.items()}


def truths_of(samples: Sequence[Sample], kind: Any, refusal: str) -> list[Any]:
    truths = [sample.truth for sample in samples]
    if all(isinstance(truth, kind) for truth in truths):
        return truths
    if isinstance(truths[0], Boxes):
        refusal = "this data has boxes, which only a detector is scored on, by `m2a replay folder`"
    raise DataError(refusal)
