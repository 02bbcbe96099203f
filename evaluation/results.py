"""`results.json` and the replay's bookmark beside it, and what a report needs them to hold."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, TypeAdapter, model_validator

from m2a.data.json_files import blaming, read_object
from m2a.errors import DataError
from m2a.files import write_whole

RESULTS, BOOKMARK = "results.json", "unfinished.json"
# The first results and bookmarks had no detectors.
VERSIONS = {"results": 2, "bookmark": 2, "gauntlet": 1, "speed": 1}
# The figures of a domain, and a run's names for their means.
MEANS = {
    "error": "mean_error",
    "mean_iou": "mean_iou",
    "calibration_error": "calibration_error",
    "ap": "mean_ap",
    "ap50": "mean_ap50",
    "count_error": "mean_count_error",
}
# The `severities` protocol meets clean images three times, and they are the same each time.
CLEAN_PASSES = {f"none, severity {2 * n - 1}": f"none, pass {n}" for n in (1, 2, 3)}

Run = dict[str, Any]
Results = dict[str, Any]
Percent = Annotated[float, Field(ge=0, le=100.001)]  # a mean may round up
Count = Annotated[float, Field(ge=0)]
Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2})*$")]


class Shape(BaseModel, strict=True, allow_inf_nan=False):
    """A file may hold more."""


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
    labels: NonNegativeInt = 0
    untaught: str = ""  # the name of the same variant without labels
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
    teach: list[PositiveInt] = []
    model: ModelShape


def header(kind: str) -> dict[str, Any]:
    return {"format": f"m2a-{kind}", "version": VERSIONS[kind]}


def write_results(folder: Path, kind: str, results: Mapping[str, Any]) -> None:
    write_json(folder / RESULTS, {**header(kind), **results})


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_whole(path, (json.dumps(content, indent=1) + "\n").encode())


def read_stored(path: Path, kind: str, advice: str) -> dict[str, Any]:
    """A file with finished runs."""
    with blaming(path, advice):
        stored = read_object(path)
        if stored.get("format") != f"m2a-{kind}":
            raise DataError(f"{path} isn't a replay's {kind}; {advice}")
        if stored["version"] > VERSIONS[kind]:
            raise DataError(f"{path} is in format {stored['version']}; upgrade m2a, or {advice}")
        shape: Any = BoxRunShape if any("mean_ap" in r for r in stored["runs"]) else ClassRunShape
        runs = TypeAdapter(dict[str, list[shape]]).validate_python({"runs": stored["runs"]})["runs"]
        if any(run.outline != runs[0].outline for run in runs):
            raise ValueError("its runs don't score the same things")
    return stored


def read_results(path: Path) -> Results:
    """Of a replay, from the file or its folder."""
    path, advice = path / RESULTS if path.is_dir() else path, "run its replay again"
    results = read_stored(path, "results", advice)
    with blaming(path, advice):
        ResultsShape.model_validate(results)
    return results


def is_unfinished(path: Path, results: Results) -> bool:
    """By the bookmark beside them, which may also be that of a later replay in their folder."""
    identity = itemgetter("name", "order", "seed", "seconds")
    with suppress(DataError, OSError):  # the results are whole without it
        bookmark = read_stored((path if path.is_dir() else path.parent) / BOOKMARK, "bookmark", "")
        marked, finished = (list(map(identity, each["runs"])) for each in (bookmark, results))
        return marked == finished and len(bookmark.get("settings") or ()) != len(finished)
    return False


def without_clean_severity(run: Run) -> Run:
    def renamed(name: str) -> str:
        return CLEAN_PASSES.get(name, name)

    return run | {
        "domains": [domain | {"name": renamed(domain["name"])} for domain in run["domains"]],
        "stages": [stage | {"name": renamed(stage["name"])} for stage in run["stages"]],
        "frame_errors": {renamed(name): errors for name, errors in run["frame_errors"].items()},
    }
