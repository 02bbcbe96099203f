"""What stored results must hold for a report to be made of them. They may hold more."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

Percent = Annotated[float, Field(ge=0, le=100.001)]  # a mean may round up
Count = Annotated[float, Field(ge=0)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]


class Shape(BaseModel, strict=True, allow_inf_nan=False):
    pass


class DomainShape(Shape):
    name: str
    samples: PositiveInt
    class_iou: dict[str, Percent] = {}
    class_recall: dict[str, Percent] = {}
    class_precision: dict[str, Percent] = {}
    class_f1: dict[str, Percent] = {}
    class_ap: dict[str, Percent] = {}
    class_boxes: dict[str, NonNegativeInt] = {}
    mean_iou: Percent = 0
    ap_without_block: list[Percent] = []


class ClassDomainShape(DomainShape):
    error: Percent


class BoxDomainShape(DomainShape):
    ap: Percent
    ap50: Percent
    count_error: Count
    threshold: float
    ap_without_block: list[Percent] = Field(min_length=1, max_length=20)


class StageShape(Shape):
    name: str
    frames: NonNegativeInt


class RunShape(Shape):
    name: str
    method: str
    seed: int
    order: str
    adds_to: str | None = None
    changes: dict[str, Any]
    settings: dict[str, Any]
    trained_values: NonNegativeInt
    state_bytes: NonNegativeInt = 0
    seconds: float = Field(gt=0)
    forward_passes: float
    backward_passes: float
    domains: Sequence[DomainShape]
    stages: list[StageShape]
    frame_errors: dict[str, Hex]

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        staged = Counter[str]()
        for stage in self.stages:
            staged[stage.name] += stage.frames
        scored = {name: len(errors) // 2 for name, errors in self.frame_errors.items()}
        if not scored == staged == {domain.name: domain.samples for domain in self.domains}:
            raise ValueError("its domains, stages and frame_errors count different frames")
        if len({len(domain.ap_without_block) for domain in self.domains}) != 1:
            raise ValueError("it has no domains, or they have different blocks")
        own = {"mean_iou"} & self.model_fields_set
        if not all(own <= domain.model_fields_set for domain in self.domains):
            raise ValueError("a domain lacks its IoU")
        return self

    @property
    def outline(self) -> Any:
        """What is the same in all runs of a replay."""
        domains = {d.name: (d.samples, len(d.ap_without_block)) for d in self.domains}
        return domains, self.model_fields_set - {"adds_to", "state_bytes"}  # added later


class ClassRunShape(RunShape):
    domains: Sequence[ClassDomainShape]
    mean_error: Percent
    mean_iou: Percent = 0
    calibration_error: Percent = 0


class BoxRunShape(RunShape):
    domains: Sequence[BoxDomainShape]
    mean_ap: Percent
    mean_ap50: Percent
    mean_count_error: Count


def check_runs(stored: Mapping[str, Any]) -> None:
    has_boxes = any("mean_ap" in run for run in stored["runs"])
    runs = (_BoxRuns if has_boxes else _ClassRuns).model_validate(stored).runs
    if any(run.outline != runs[0].outline for run in runs):
        raise ValueError("its runs don't score the same things")


class _ClassRuns(Shape):
    runs: list[ClassRunShape]


class _BoxRuns(Shape):
    runs: list[BoxRunShape]


class ModelShape(Shape):
    name: str
    task: str
    input_size: list[int]
    device: str
    precision: str
    fingerprint: str


class ResultsShape(Shape):
    runs: list[Any] = Field(min_length=1)
    benchmark: str
    protocol: str
    severity: int
    batch_size: int
    data: str
    published_layout: bool
    id_list: bool
    model: ModelShape
