"""What a loader has found out about a model, whatever runs it. The user's choices amend it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from m2a.equaliser.calibration import Calibration
from m2a.errors import ModelError
from m2a.models.backends.base import Backend
from m2a.models.hardware import Hardware
from m2a.models.heads import Scores
from m2a.models.preprocessing import Preprocessing


@dataclass
class Card(ABC):
    name: str
    task: str
    labels: list[str]
    preprocessing: Preprocessing
    _: KW_ONLY
    calibration: Calibration | None = None
    threshold: float | None = None  # a detector's own
    takes_bytes: bool = False  # whether it normalises pixels by itself
    repairs: bool = False  # whether it holds a stream's repair of the frames, as an export may

    # What its files leave open, which `loaders/choices.py` settles
    guessed: str | None = None  # why the preprocessing is only a guess
    doubts: list[str] = field(default_factory=list)  # other guesses, each with its flag
    other_task: str | None = None  # that its scores could be for as well
    task_guessed: bool = False
    misnamed: str | None = None  # why its labels can't be trusted
    negative_label: str | None = None  # of a binary classifier, whose one label is the positive

    @property
    @abstractmethod
    def takes_grey(self) -> bool:
        """Whether it was trained on grey images."""

    @abstractmethod
    def backend(self, hardware: Hardware) -> Backend:
        """It takes over the network."""

    @abstractmethod
    def add_negative_class(self) -> None:
        """Have a lone output stand for two classes."""

    @property
    def backbone_fingerprint(self) -> str | None:
        """Of the weights that make its features, if it gives any."""
        return None

    def prepare_with(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing

    def make_head(self, labels: Sequence[str]) -> None:
        """For a model whose head follows from its classes' names."""
        return

    def resize(self, size: tuple[int, int]) -> None:
        self.prepare_with(self.preprocessing.with_size(size))

    def read_as(self, scores: Scores) -> None:
        """For a classifier. Logits don't tell whether their classes exclude each other."""
        if scores == "sigmoid" and len(self.labels) > 1:
            self.task, self.other_task = "multi-label", "classification"
        elif scores in ("sigmoid", "logits"):
            self.other_task, self.task_guessed = "multi-label", True

    def name_classes(self, names: Mapping[int, str], classes: int, origin: str) -> None:
        """A class without a name has its index."""
        self.labels = [names.get(index, str(index)) for index in range(classes)]
        if classes == 1 and sorted(names) == [0, 1]:  # a binary classifier's two
            self.negative_label, self.labels = names[0], [names[1]]
        elif classes and (beyond := [index for index in names if not 0 <= index < classes]):
            self.misnamed = (
                f"{origin} names a class {beyond[-1]}, and its classes are 0 to {classes - 1}"
            )

    def rename_classes(self, labels: list[str]) -> None:
        if len(labels) != len(self.labels):
            raise ModelError(f"{self.name} has {len(self.labels)} classes, not {len(labels)}")
        self.labels = labels
