"""Tasks: what a model's output means. No code outside them interprets logits."""

from pkgutil import resolve_name

from m2a.tasks.base import Guess, Prediction, Task
from m2a.tasks.classification import read_class
from m2a.tasks.detection import Detection, Detections
from m2a.tasks.framing import Framing, Size
from m2a.tasks.multi_label import Tagging
from m2a.tasks.segmentation import Segmentation, read_mask

__all__ = ["TASKS", "Guess", "Prediction", "Segmentation", "Size", "Task"]
__all__ += ["Detection", "Detections", "Framing", "Tagging", "read_class", "read_mask"]

TASKS: dict[str, Task] = {
    "classification": resolve_name("m2a.tasks.classification:CLASSIFICATION"),
    "multi-label": resolve_name("m2a.tasks.multi_label:MULTI_LABEL"),
    "segmentation": resolve_name("m2a.tasks.segmentation:SEGMENTATION"),
    "detection": resolve_name("m2a.tasks.detection:DETECTION"),
}
