"""The frozen model: what its outputs mean, and the backend that runs it. Streams share it."""

from copy import copy

import torch

from m2a.equaliser.calibration import of_photographs
from m2a.errors import ModelError
from m2a.models.card import Card
from m2a.models.hardware import Hardware
from m2a.models.parameters import ParameterGroups
from m2a.tasks import TASKS

# Pixels in one pass. The CPU's figure keeps activations near its caches; a GPU needs filling.
PASS_PIXELS = {"cpu": 6 * 224 * 224, "mps": 24 * 224 * 224, "cuda": 96 * 224 * 224}


class Model:
    classifier: "Model | None" = None  # that names what this detector tracks

    def __init__(
        self, card: Card, device: str = "auto", precision: str = "auto", runtime: str = "auto"
    ) -> None:
        self.name = card.name
        self.task = TASKS[card.task]
        self.labels = card.labels
        self.preprocessing = card.preprocessing
        own = card.threshold
        self.threshold = self.task.default_threshold if own is None else own
        self.repairs = card.repairs
        self.calibrated = card.calibration is not None
        self.calibration = card.calibration or of_photographs()
        features = self.calibration.features
        if features and features.fingerprint != card.backbone_fingerprint:
            self.calibration = self.calibration.model_copy(update={"features": None})

        self.backend = card.backend(Hardware.choose(device, precision, runtime))
        self.fingerprints = self.backend.fingerprints
        self.fingerprint = self.fingerprints[0]
        self.device, self.precision = self.backend.device, self.backend.precision
        self.learns, self.source = self.backend.gives_gradients, self.backend.source
        self.source_statistics = self.backend.source_statistics
        self.groups: dict[object, ParameterGroups] = {}  # by method; streams share them

        height, width = self.preprocessing.size
        rows = PASS_PIXELS.get(self.device.type, 0) // max(height * width, 112**2)
        self.pass_rows = max(rows, self.backend.least_rows)
        blank = torch.zeros(1, 3, height, width, dtype=torch.uint8)
        try:
            output, statistics = self.backend.forward(self.backend.normalise(blank), self.source)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise ModelError(
                f"{self.name} can't take {width} × {height} images: {error}"
            ) from error
        except (TypeError, AttributeError) as error:
            raise ModelError(f"{self.name} has a wrong value in its config: {error}") from error
        self.logits_shape, self.has_batch_norm = output.logits.shape[1:], len(statistics) > 0
        self.feature_count = 0 if output.features is None else output.features[0].numel()

    @property
    def labelled_part(self) -> "Model":
        """The one that labels are for."""
        return self.classifier or self

    def with_classifier(self, classifier: "Model") -> "Model":
        """The same detector, sharing its weights."""
        if self.task.gives != "boxes":
            raise ModelError(
                f"a classifier names what a detector finds, and {self.name} is for {self.task.name}"
            )
        if not classifier.task.one_class_per_frame:
            raise ModelError(
                f"the classifier must give one class for each crop, and {classifier.name} is for "
                f"{classifier.task.name}"
            )
        paired = copy(self)
        paired.classifier = classifier
        return paired
