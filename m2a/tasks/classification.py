"""One class for each frame. Logits are (frames, classes)."""

from typing import Any

import numpy as np
from torch import Tensor, nn

from m2a.data.samples import Mask
from m2a.data.scores import Tally
from m2a.errors import DataError
from m2a.tasks.base import Guess, Prediction, Score, Size, Task


class Classification(Task):
    name = "classification"
    one_class_per_frame = True

    def network(self, architecture: str, arguments: dict[str, Any], classes: int) -> nn.Module:
        from m2a.models.networks import create_network  # timm takes seconds; scoring needs none

        return create_network(architecture, arguments, classes)

    def with_new_head(
        self, classifier: Any, architecture: str, arguments: dict[str, Any], classes: int
    ) -> Any:
        classifier.reset_classifier(classes)
        return classifier

    def head(self, network: Any) -> nn.Module | None:
        head = network.get_classifier() if hasattr(network, "get_classifier") else None
        return head if isinstance(head, nn.Module) else None  # a distilled model has two

    def features(self, network: Any, images: Tensor) -> Any:
        return network.forward_head(network.forward_features(images), pre_logits=True)

    def read(self, logits: Tensor, labels: list[str], size: Size, top_k: int) -> Prediction:
        confidences, indices = self.probabilities(logits[None])[0].topk(min(top_k, len(labels)))
        ranked = zip(indices.tolist(), confidences.tolist(), strict=True)
        top = [Guess(labels[index], index, confidence) for index, confidence in ranked]
        return Prediction(**vars(top[0]), top=top)

    def pair(self, truth: int | Mask, reply: dict[str, Any], classes: int) -> tuple[Any, Any]:
        if isinstance(truth, Mask):
            raise DataError("a classifier is scored on classes, and this data has masks")
        return np.array(truth), np.array(reply["index"])

    def score(self, tally: Tally) -> Score:
        return Score("error", "frames", tally.error, tally.class_errors, higher_is_better=False)

    def results(self, tally: Tally, labels: list[str], calibration_error: float) -> dict[str, Any]:
        recall = {labels[index]: share for index, share in tally.class_recalls.items()}
        return {"calibration_error": calibration_error, "class_recall": recall}


CLASSIFICATION = Classification()
read_class = CLASSIFICATION.read
