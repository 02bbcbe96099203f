"""What stored results must hold for a report to be made of them. They may hold more."""

from collections import Counter
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

Percent = Annotated[float, Field(ge=0, le=100.001)]  # a mean may round up
Count = Annotated[float, Field(ge=0)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]


class Shape(BaseModel, strict=True, allow_inf_nan=False):
    pass


class DomainShape(Shape):
    name: str
    samples: PositiveInt

    @property
    def outline(self) -> Any:
        """What is the same in all runs of a replay."""
        return self.samples


class ClassDomainShape(DomainShape):
    error: Percent
    mean_iou: Percent = 0
    class_iou: dict[str, Percent] = {}
    class_recall: dict[str, Percent] = {}
    class_precision: dict[str, Percent] = {}
    class_f1: dict[str, Percent] = {}

    @property
    def outline(self) -> Any:
        return self.samples, self.class_iou.keys()


class BoxDomainShape(DomainShape):
    ap: Percent
    ap50: Percent
    count_error: Count
    threshold: float
    class_ap: dict[str, Percent]
    class_boxes: dict[str, NonNegativeInt]
    ap_without_block: list[Percent] = Field(min_length=1, max_length=20)

    @property
    def outline(self) -> Any:
        return self.samples, len(self.ap_without_block)


class StageShape(Shape):
    name: str
    frames: NonNegativeInt


D = TypeVar("D", bound=DomainShape)


class RunShape(Shape, Generic[D]):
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
    domains: list[D] = Field(min_length=1)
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
        return self

    @property
    def outline(self) -> Any:
        """What is the same in all runs of a replay."""
        domains = {domain.name: domain.outline for domain in self.domains}
        return domains, self.model_fields_set - {"adds_to", "state_bytes"}  # added later


class ClassRunShape(RunShape[ClassDomainShape]):
    mean_error: Percent
    mean_iou: Percent = 0
    calibration_error: Percent = 0

    @model_validator(mode="after")
    def _domains_have_iou(self) -> Self:
        own = {"mean_iou", "class_iou"} if "mean_iou" in self.model_fields_set else set()
        if not all(own <= domain.model_fields_set for domain in self.domains):
            raise ValueError("a domain lacks its IoU")
        return self


class BoxRunShape(RunShape[BoxDomainShape]):
    mean_ap: Percent
    mean_ap50: Percent
    mean_count_error: Count

    @model_validator(mode="after")
    def _blocks_agree(self) -> Self:
        if len({len(domain.ap_without_block) for domain in self.domains}) > 1:
            raise ValueError("its domains have different blocks")
        return self


R = TypeVar("R", bound=RunShape[Any])


class RunsShape(Shape, Generic[R]):
    runs: list[R]

    @model_validator(mode="after")
    def _runs_agree(self) -> Self:
        if any(run.outline != self.runs[0].outline for run in self.runs):
            raise ValueError("its runs don't score the same things")
        return self


class ModelShape(Shape):
    name: str
    task: str
    input_size: list[int]
    device: str
    precision: str
    fingerprint: str


class ResultsShape(RunsShape[R], Generic[R]):
    runs: list[R] = Field(min_length=1)
    benchmark: str
    protocol: str
    severity: int
    batch_size: int
    data: str
    published_layout: bool
    id_list: bool
    model: ModelShape
