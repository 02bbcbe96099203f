"""What a stream has answered for a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from PIL import Image
from torch import Tensor

from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.frames import Frames
from m2a.media.framing import Framing
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.naming.votes import Vote
from m2a.results import Reporting
from m2a.tracking.following import Followed
from m2a.values import replace


class Update(NamedTuple):
    tensors: Tensors  # the method's new ones
    batch: Batch[Any]  # with the losses and the passes of its step


class Cropped(NamedTuple):
    """One round of a classifier's crops."""

    answer: "Answer"
    images: list[Image.Image]
    for_review: dict[int, int]  # the track of each row that stands for it


@dataclass(frozen=True)
class Answer:
    model: Model
    frames: Frames
    reporting: Reporting
    served_by: Literal["adapted", "source"]
    step: int
    output: Output  # the model's own
    logits: Tensor  # as they are served, after any correction, smoothing and teaching
    blank: Sequence[bool]  # whether each frame shows nothing
    update: Update | None = None  # if the step has been taken already
    followed: Followed | None = None  # if the stream tracks
    untaught: Tensor | None = None  # the logits before teaching, if that has changed them
    own_classes: Sequence[str] = ()  # that labels have added to the model's
    cropped: Sequence[Cropped] = ()
    votes: Mapping[int, Vote] = field(default_factory=dict)  # of the tracks that were cropped

    @property
    def labels(self) -> list[str]:
        """Of the classes that its results may have."""
        labels = ((self.followed and self.model.classifier) or self.model).labels
        return [*labels, *self.own_classes] if self.own_classes else labels

    @property
    def untaught_output(self) -> Output:
        return replace(self.output, logits=self.logits if self.untaught is None else self.untaught)

    def result(self, row: int, top_k: int = 1, framing: Framing | None = None) -> Any:
        """One frame's class, tags, mask or boxes. It is made on request, as a mask is large."""
        model, own = self.model, self.frames.framings[row]
        framing = framing or own
        if self.followed:
            result: Any = self.followed.results[row].scaled(own.size, framing.size)
        else:
            result = model.task.read(self.logits[row], self.labels, framing, self.reporting, top_k)
        return replace(result, uncertain=True) if self.blank[row] else result
