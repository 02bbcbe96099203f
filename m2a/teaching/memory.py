"""The part of a stream's state that labels teach. The fit follows from it, and isn't stored."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch.nn.functional as F
from torch import Tensor

from m2a.data.labels import label_key
from m2a.errors import SnapshotError
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.stored import NOT_STORED, Record, Stored
from m2a.teaching.examples import NO_CLASS, Examples
from m2a.teaching.fit import Fit, Kernel
from m2a.teaching.glimpses import MOST_ROWS, Glimpses, directions
from m2a.values import replace

RECENT_FRAMES = 128
ONE_FRAME_IN = 8  # joins them, once there are as many
REFIT_FRAMES = 1024


@dataclass(frozen=True)
class Recent(Stored):
    """Unlabelled frames, with the classes in equal parts, so that an empty night displaces few."""

    glimpses: Glimpses
    frames: int = 0  # that have passed

    def after(self, model: Model, output: Output) -> "Recent":
        numbers = range(self.frames, self.frames + len(output.logits))
        rows = [r for r, n in enumerate(numbers) if n < RECENT_FRAMES or n % ONE_FRAME_IN == 0]
        if not rows:
            return Recent(self.glimpses, numbers.stop)
        glimpses = self.glimpses + Glimpses.of(model, output[rows])
        kept = dict(enumerate(glimpses.classes[:, 0].tolist()))
        counts = Counter(kept.values())
        while len(kept) > RECENT_FRAMES:
            most = max(counts.values())
            counts[kept.pop(next(row for row, c in kept.items() if counts[c] == most))] -= 1
        return Recent(glimpses[list(kept)], numbers.stop)


@dataclass(frozen=True)
class Memory(Stored):
    model: Model = field(metadata=NOT_STORED)
    own_classes: Sequence[str] = field(metadata=NOT_STORED)  # they follow the model's
    examples: Examples
    recent: Recent
    anchors: Recent  # the recent frames as they were at the last fit
    fit: Fit | None = field(default=None, metadata=NOT_STORED)

    @classmethod
    def start(cls, model: Model, own_classes: Sequence[str] = ()) -> Self:
        none = Glimpses.empty(model)
        return cls(model, own_classes, Examples.labelled(none, [], []), Recent(none), Recent(none))

    @property
    def labels(self) -> list[str]:
        return [*self.model.labels, *self.own_classes] if self.own_classes else self.model.labels

    def after(self, output: Output) -> Self:
        """Once these frames have been seen. The fit follows the camera, ever less often."""
        memory = replace(self, recent=self.recent.after(self.model, output))
        return memory._fitted(self.examples) if self.may_refit(len(output.logits)) else memory

    def may_refit(self, new_frames: int) -> bool:
        since = self.recent.frames + new_frames - self.anchors.frames
        return bool(self.fit) and since >= min(self.anchors.frames, REFIT_FRAMES)

    def corrected(self, output: Output) -> Tensor:
        """The logits to serve, with those of the stream's own classes once it has labels."""
        if not self.fit:
            return output.logits
        soft = self.model.task.soft
        scores = soft.of(output.logits)
        scores = F.pad(scores, (0, len(self.own_classes))) if self.own_classes else scores
        return soft.as_logits(self.fit.corrected(directions(self.model, output), scores))

    def scores(self, seen: Glimpses) -> Tensor:
        scores = seen.all_scores(len(self.labels))
        return self.fit.corrected(seen.directions, scores) if self.fit and seen else scores

    def kernel(self, pool: Glimpses) -> tuple[Kernel, Tensor, Tensor]:
        """A stream that has seen nothing yet is anchored by the frames that it is asked about."""
        recent = self.recent.glimpses or pool[range(min(len(pool), RECENT_FRAMES))]
        return Kernel.between(self.model.task.soft, self.examples, recent)

    def taught(self, new: Examples, forgotten: Collection[int] = ()) -> Self:
        """A label takes the place of any that has its key. Past the limit, the oldest go."""
        newest = {key: row for row, key in enumerate(new.keys.tolist())}
        new, kept = new[sorted(newest.values())], self.examples.without([*newest, *forgotten])
        if not new and kept is self.examples:
            return self
        after = self._fitted(kept + new)
        if not (new and (recent := self.recent.glimpses)):
            return after
        old, now = (self.model.task.soft.answers(each.scores(recent)) for each in (self, after))
        after.examples.changed[-len(new) :] = (old != now).any(1).float().mean() / len(new)
        return after

    def with_classes(self, own_classes: Sequence[str]) -> Self:
        """The labels of a class that is gone are forgotten."""
        if list(own_classes) == list(self.own_classes):
            return self
        return replace(self, own_classes=own_classes)._fitted(self._examples_for(own_classes))

    def with_labels_of(self, sibling: Self) -> Self:
        """This one has all of the sibling's classes. Where both label a frame, the sibling wins."""
        examples = sibling._examples_for(self.own_classes)
        anchors = self.recent if self.recent.glimpses else replace(sibling.anchors, frames=0)
        return self._fitted(self.examples.without(examples.keys.tolist()) + examples, anchors)

    def without_labels(self) -> Self:
        return self._fitted(self.examples[[]])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() if self.examples or self.recent.frames else {}

    def load_state_dict(self, record: Record) -> Self:
        if not record.has("examples"):
            return self
        loaded, classes = super().load_state_dict(record), len(self.model.labels)
        examples, tables = loaded.examples, (loaded.recent.glimpses, loaded.anchors.glimpses)
        checks = [(examples.truths >= NO_CLASS) & (examples.truths < len(self.labels))]
        for each in (examples, *tables):
            checks += [
                (each.classes >= 0) & (each.classes < classes),
                (each.scores - 0.5).abs() <= 0.5,
            ]
        if not all(check.all() for check in checks) or max(map(len, tables)) > RECENT_FRAMES:
            raise SnapshotError("the snapshot's labels hold impossible values")
        return loaded._fitted(examples, loaded.anchors)

    def _examples_for(self, own_classes: Sequence[str]) -> Examples:
        """With the indices of a stream that has those classes of its own."""
        first = len(self.model.labels)
        places = {label_key(name): place for place, name in enumerate(own_classes, first)}
        moved = (places.get(label_key(name), NO_CLASS) for name in self.own_classes)
        return self.examples.renumbered([*range(first), *moved])

    def _fitted(self, examples: Examples, anchors: Recent | None = None) -> Self:
        if not examples:
            none = Recent(Glimpses.empty(self.model))
            return replace(self, examples=examples, anchors=none, fit=None)
        anchors, classes = anchors or self.recent, (len(self.labels), len(self.model.labels))
        examples = examples[range(len(examples))[-MOST_ROWS:]]
        fit = Fit.of(self.model.task.soft, examples, anchors.glimpses, *classes)
        return replace(self, examples=examples, anchors=anchors, fit=fit)
