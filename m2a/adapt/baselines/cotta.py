"""CoTTA (Wang et al., 2022): all weights follow a mean teacher, and a few return to the source."""

from dataclasses import dataclass
from typing import ClassVar

from m2a.adapt import optimizers
from m2a.adapt.baselines.gradients import mean_gradient
from m2a.adapt.baselines.teacher import MeanTeacher, followed, restored, teacher_targets
from m2a.adapt.batch import Batch
from m2a.adapt.optimizers import Tensors
from m2a.base_settings import CoreSettings, setting
from m2a.models.passes import Work
from m2a.tasks.losses import symmetric_cross_entropy


@dataclass(frozen=True, kw_only=True)
class CoTTASettings(CoreSettings):
    cotta_teacher_momentum: float = setting(0.999, "the teacher's decay", ge=0, le=1)
    cotta_augmentations: int = setting(32, "views behind an unsure target", ge=1, le=32)
    cotta_restored_share: float = setting(0.001, "weights reset in each step", ge=0, le=1)


class CoTTA(MeanTeacher):
    Settings = CoTTASettings
    defaults: ClassVar = {"optimizer": "sgd", "learning_rate": 0.01}
    trains_whole_model = True

    def step(self, tensors: Tensors, batch: Batch[CoTTASettings]) -> Work[Tensors]:
        settings, teacher = batch.settings, tensors["teacher"]
        targets = yield from teacher_targets(teacher, batch, settings.cotta_augmentations)
        gradient = yield from mean_gradient(
            batch, tensors["weights"], symmetric_cross_entropy, batch.frames, targets
        )
        tensors = optimizers.step(tensors, gradient, settings)
        return tensors | {
            "teacher": followed(teacher, tensors["weights"], settings.cotta_teacher_momentum),
            "weights": restored(tensors["weights"], batch, settings.cotta_restored_share),
        }

    def cost(self, settings: CoTTASettings) -> int:
        return 3 + settings.cotta_augmentations
