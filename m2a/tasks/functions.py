"""The tasks that `Task(name, network, read)` makes: a built-in one with two functions replaced."""

from m2a.tasks.base import Task
from m2a.tasks.classification import Classification
from m2a.tasks.segmentation import SemanticSegmentation, read_mask


def from_functions(name: str, network: object, read: object) -> Task:
    by_pixel = name == SemanticSegmentation.name or read == read_mask
    task = SemanticSegmentation() if by_pixel else Classification()
    vars(task).update(name=name, network=network, read=read)
    return task
