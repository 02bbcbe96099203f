"""Tasks: what a model's output means. No code outside them interprets logits."""

from pkgutil import resolve_name

from m2a.tasks.base import Task

TASKS: dict[str, Task] = {
    "classification": resolve_name("m2a.tasks.classification:Classification")(),
    "multi-label": resolve_name("m2a.tasks.multi_label:MultiLabelClassification")(),
    "segmentation": resolve_name("m2a.tasks.segmentation:SemanticSegmentation")(),
    "detection": resolve_name("m2a.tasks.detection:ObjectDetection")(),
}
