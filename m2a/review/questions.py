"""What a reviewer is asked about a frame: its class, tags or counts, or which mask is better."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, cast

from torch import Tensor

from m2a.data.labels import match_labels
from m2a.errors import DataError
from m2a.media.framing import Framing
from m2a.models.model import Model
from m2a.results import Reading, Reporting
from m2a.state.stream import State

MASK_LABELS = ("served", "frozen", "same")
SAME_MASK = 0.95  # of the pixels
MOST_OBJECTS = 100_000


def names_in(reading: Reading) -> list[str]:
    return [reading] if isinstance(reading, str) else list(reading)


def _distance(*readings: Reading) -> int:
    """The names or objects that only one of two readings has."""
    first, second = (Counter(r if isinstance(r, dict) else set(names_in(r))) for r in readings)
    return (first - second).total() + (second - first).total()


@dataclass(frozen=True)
class Question(ABC):
    model: Model
    labels: list[str]  # the model's, and then the stream's own
    is_of_crops: bool = False
    gives_truth: ClassVar[bool] = True  # if not, a label only ranks the two answers
    forms: ClassVar[tuple[type, ...]] = (str,)  # of its readings

    def read(self, logits: Tensor, framing: Framing, reporting: Reporting) -> Reading:
        """One frame's answer, in the form of a label."""
        result = self.model.task.read(logits, self.labels, framing, reporting, 1)
        return cast(Reading, result.reading)

    def concerns(self, served: Reading) -> bool:
        """A whole scene, from before the detector had its classifier, is no crop."""
        return not (self.is_of_crops and isinstance(served, dict))

    def is_disputed(self, readings: tuple[Reading, Reading], logits: tuple[Tensor, Tensor]) -> bool:
        """From the served and the frozen model's answers."""
        return _distance(*readings) > 0

    def spelled(self, label: Reading) -> list[str]:
        """Its names, as the stream has them."""
        labels, names = self.labels, names_in(label)
        indices = match_labels(others, labels) if (others := set(names) - set(labels)) else {}
        return [labels[indices[name]] if name in indices else name for name in names]

    @abstractmethod
    def check(self, label: Reading) -> Reading:
        """The label in the model's own spelling."""

    def errors(self, served: Reading, frozen: Reading, label: Reading) -> tuple[int, int]:
        """Each answer's distance from the label. A right one's is 0."""
        return _distance(served, label), _distance(frozen, label)


class WhichClass(Question):
    def check(self, label: Reading) -> Reading:
        if not isinstance(label, str):
            raise DataError(f"the label must be a class's name, such as {self.model.labels[0]!r}")
        return self.spelled(label)[0]


class WhichTags(Question):
    forms = (list, str)  # a lone name is one tag

    def check(self, label: Reading) -> Reading:
        if isinstance(label, dict):
            example = f'["{self.model.labels[0]}"]'
            raise DataError(f"the label must be a list of classes, such as {example}; [] is none")
        return list(dict.fromkeys(self.spelled(label)))


class HowMany(Question):
    forms = (dict,)

    def check(self, label: Reading) -> Reading:
        if not isinstance(label, dict) or not all(0 <= n <= MOST_OBJECTS for n in label.values()):
            raise DataError(
                f"the label must give each class a count from 0 to {MOST_OBJECTS:,}, such as "
                f'{{"{self.model.labels[-1]}": 2}}; {{}} is an empty frame'
            )
        named = dict(zip(self.spelled(label), label.values(), strict=True))
        if len(named) < len(label):
            raise DataError("the label names a class twice; give each class one count")
        return {name: count for name, count in named.items() if count}


class WhichMask(Question):
    gives_truth = False

    def read(self, logits: Tensor, framing: Framing, reporting: Reporting) -> Reading:
        return self.model.labels[int(self.model.task.main_class(logits[None]))]

    def is_disputed(self, readings: tuple[Reading, Reading], logits: tuple[Tensor, Tensor]) -> bool:
        return self.model.task.agreement(logits[0][None], logits[1][None]).item() < SAME_MASK

    def check(self, label: Reading) -> Reading:
        if not isinstance(label, str) or label.strip().lower() not in MASK_LABELS:
            raise DataError(f"the label must say which mask is better: {', '.join(MASK_LABELS)}")
        return label.strip().lower()

    def errors(self, served: Reading, frozen: Reading, label: Reading) -> tuple[int, int]:
        return label == "frozen", label == "served"


def question_for(model: Model, own_classes: Sequence[str] = ()) -> Question:
    """With a classifier, it is about a crop."""
    model = model.labelled_part
    questions = {"class": WhichClass, "tags": WhichTags, "boxes": HowMany, "mask": WhichMask}
    return questions[model.task.gives](model, [*model.labels, *own_classes])  # type: ignore[abstract]


def question_of(state: State) -> Question:
    memory = state.labelled_part.memory
    return replace(
        question_for(memory.model, memory.own_classes), is_of_crops=bool(state.classifier)
    )
