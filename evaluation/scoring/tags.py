"""Any number of classes for each frame, which is right only if all of them are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluation.scoring.base import Answer, Reply, truths_of
from evaluation.scoring.classes import ClassScorer
from m2a.data.files import note_once, note_some
from m2a.data.labels import match_classes
from m2a.data.samples import Sample
from m2a.data.scores import TagTally
from m2a.data.tags import Tags


class TagScorer(ClassScorer):
    tally: TagTally
    tally_type = TagTally

    def truths(self, samples: Sequence[Sample]) -> Sequence[int | tuple[int, ...]]:
        """A frame of one class has that one tag."""
        refusal = "a multi-label classifier is scored on tags, and this data has masks"
        frames = truths_of(samples, Tags | str, refusal)
        if isinstance(frames[0], str):
            return super().truths(samples)
        used = (name for tags in frames for name in tags.names)
        indices = match_classes(used, frames[0].classes, self.labels)
        absent = [repr(label) for n, label in enumerate(self.labels) if n not in indices.values()]
        note_some(absent, "counted as wrong if answered, as no column of the data", note_once)
        return [tuple(sorted({indices[name] for name in tags.names})) for tags in frames]

    def read(self, truth: int | tuple[int, ...], reply: Reply, sent: bytes) -> Answer:
        # By name on both sides, since a reply's tags are names, and two classes may share one.
        names = np.take(self.labels, np.array(truth, int)), reply["tags"]
        true, found = (np.isin(self.labels, each) for each in names)
        return Answer(true, found, 100.0 * (true != found).any())

    def figures(self) -> dict[str, Any]:
        """Without the calibration error, since the best tag's confidence isn't that of the set."""
        return {
            "error": self.tally.error,
            "class_precision": self.by_label(self.tally.class_precisions),
            "class_recall": self.by_label(self.tally.class_recalls),
            "class_f1": self.by_label(self.tally.class_f1s),
        }
