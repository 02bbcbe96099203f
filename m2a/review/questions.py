"""What a reviewer is asked about a frame: its class, tags or counts, or which mask is better."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from m2a.data.labels import match_labels
from m2a.errors import DataError
from m2a.media.framing import Framing
from m2a.models.model import Model
from m2a.tasks.results import Reading, Reporting

MASK_LABELS = ("served", "frozen", "same")
SAME_MASK = 0.95  # of the pixels
MOST_OBJECTS = 100_000


def names_in(reading: Reading) -> list[str]:
    return [reading] if isinstance(reading, str) else list(reading)


@dataclass(frozen=True)
class Question(ABC):
    model: Model
    gives_truth: ClassVar[bool] = True  # if not, a label only ranks the two answers
    forms: ClassVar[tuple[type, ...]] = (str,)  # of its readings

    def read(self, logits: Tensor, framing: Framing, reporting: Reporting) -> Reading:
        """One frame's answer, in the form of a label."""
        reading: Reading = self.model.task.read(
            logits, self.model.labels, framing, reporting, 1
        ).reading
        return reading

    def is_disputed(self, readings: tuple[Reading, Reading], logits: tuple[Tensor, Tensor]) -> bool:
        """From the served and the frozen model's answers."""
        return any(self.errors(*readings, label=readings[0]))

    @abstractmethod
    def check(self, label: Reading) -> Reading:
        """The label in the model's own spelling."""

    @abstractmethod
    def errors(self, served: Reading, frozen: Reading, label: Reading) -> tuple[int, int]:
        """Each answer's distance from the label. A right one's is 0."""


class WhichClass(Question):
    def check(self, label: Reading) -> Reading:
        if not isinstance(label, str):
            raise DataError(f"the label must be a class's name, such as {self.model.labels[0]!r}")
        labels = self.model.labels
        return label if label in labels else labels[match_labels([label], labels)[label]]

    def errors(self, served: Reading, frozen: Reading, label: Reading) -> tuple[int, int]:
        return served != label, frozen != label


class WhichTags(Question):
    forms = (list, str)  # a lone name is one tag

    def check(self, label: Reading) -> Reading:
        labels = self.model.labels
        if isinstance(label, dict):
            raise DataError(
                f'the label must be a list of classes, such as ["{labels[0]}"]; [] is none'
            )
        names = names_in(label)
        indices = match_labels(set(names) - set(labels), labels)
        return list(dict.fromkeys(labels[indices[n]] if n in indices else n for n in names))

    def errors(self, served: Reading, frozen: Reading, label: Reading) -> tuple[int, int]:
        ours, theirs, truth = (set(names_in(each)) for each in (served, frozen, label))
        return len(ours ^ truth), len(theirs ^ truth)


class HowMany(Question):
    forms = (dict,)

    def check(self, label: Reading) -> Reading:
        labels = self.model.labels
        if not isinstance(label, dict) or not all(0 <= n <= MOST_OBJECTS for n in label.values()):
            raise DataError(
                f"the label must give each class a count from 0 to {MOST_OBJECTS:,}, such as "
                f'{{"{labels[-1]}": 2}}; {{}} is an empty frame'
            )
        indices = match_labels((name for name in label if name not in labels), labels)
        named = {labels[indices[name]] if name in indices else name: n for name, n in label.items()}
        if len(named) < len(label):
            raise DataError("the label names a class twice; give each class one count")
        return {name: count for name, count in named.items() if count}

    def errors(self, served: Reading, frozen: Reading, label: Reading) -> tuple[int, int]:
        truth = Counter(label)
        ours, theirs = ((Counter(a) - truth) + (truth - Counter(a)) for a in (served, frozen))
        return ours.total(), theirs.total()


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


def question_for(model: Model) -> Question:
    questions = {"class": WhichClass, "tags": WhichTags, "boxes": HowMany, "mask": WhichMask}
    return questions[model.task.gives](model)  # type: ignore[abstract]
