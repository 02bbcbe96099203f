"""What requests and answers hold."""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, create_model

from m2a.adapt.masks import Family
from m2a.results import Crossing, Guess, Reading
from m2a.review.accuracy import Accuracy
from m2a.settings import SETTINGS, Settings, allowed_values
from m2a.teaching.report import TeachingReport
from m2a.watch.stats import Stats
from service.site.connection import CameraInfo
from service.status import StatusName


def settings_fields() -> dict[str, Any]:
    """Each setting as an optional field. Bounds are checked once they are put together."""
    budget = float | Literal["adaptive", "auto"]
    types = get_type_hints(Settings, include_extras=True) | {"budget": budget}
    usual = Settings()
    return {
        name: (
            types[name],
            Field(
                getattr(usual, name),
                description=f"{setting.metadata['description']}: {allowed_values(name)}",
            ),
        )
        for name, setting in SETTINGS.items()
    }


Choice = dict[str, str | None]  # a stream's `model` and `classifier`, as far as it has named them
MODEL_NAMES: dict[str, Any] = {
    "model": (str | None, Field(None, description="one of the server's, by name; else the first")),
    "classifier": (str | None, Field(None, description="likewise, to name tracks; null is none")),
}

if TYPE_CHECKING:
    SettingsChange = BaseModel
    StreamSettings = BaseModel
else:
    SettingsChange = create_model(
        "SettingsChange",
        __config__=ConfigDict(extra="forbid", strict=True),
        **settings_fields() | MODEL_NAMES,
    )
    # Unlike the request, a reply is open to more fields, since it may have warnings.
    StreamSettings = create_model("StreamSettings", **settings_fields() | MODEL_NAMES)


class Error(BaseModel):
    error: str


class FamilyChoice(BaseModel, extra="forbid"):
    family: Family


class ChangedFamily(BaseModel):
    family: Family


class FramePrediction(BaseModel, extra="allow"):  # a task may add fields
    label: str
    index: int
    confidence: float
    top: list[Guess]
    uncertain: Annotated[
        bool | None, Field(description="under the threshold, if one is set, or of a blank frame")
    ] = None
    tags: Annotated[
        list[str] | None,
        Field(description="a multi-label model's classes from the threshold up, the surest first"),
    ] = None
    mask: Annotated[str | None, Field(description="a segmenter's classes, as a base64 PNG")] = None
    shares: Annotated[dict[str, float] | None, Field(description="of the mask, by class")] = None


class Box(BaseModel, from_attributes=True):
    label: str
    index: int
    confidence: float
    box: Annotated[list[float], Field(description="left, top, right, bottom in the frame's pixels")]
    track: Annotated[int | None, Field(description="its number, if the stream tracks")] = None
    stayed_seconds: Annotated[
        dict[str, float] | None, Field(description="in each zone that it is in")
    ] = None
    detected_as: Annotated[
        str | None, Field(description="the detector's class, if a classifier has named it")
    ] = None


class FrameDetections(BaseModel, extra="allow"):
    boxes: Annotated[list[Box], Field(description="the most confident first")]
    counts: Annotated[dict[str, int], Field(description="of the classes that were found")]
    uncertain: Annotated[bool | None, Field(description="true for a blank or black frame")] = None
    zones: Annotated[
        dict[str, dict[str, int]] | None, Field(description="what is in each now, by class")
    ] = None
    events: Annotated[list[Crossing] | None, Field(description="this frame's crossings")] = None
    next_frame_seconds: Annotated[
        float | None, Field(description="how soon the tracks need the next frame")
    ] = None


def as_prediction(fields: dict[str, Any]) -> FramePrediction | FrameDetections:
    return FrameDetections(**fields) if "boxes" in fields else FramePrediction(**fields)


class Predictions(BaseModel):
    stream: str
    model: Annotated[str, Field(description="the fingerprint of its weights")]
    step: int
    served_by: Literal["adapted", "source"]
    predictions: list[FramePrediction | FrameDetections]


@dataclass(frozen=True)
class ReviewState:
    sampling: Annotated[bool, Field(description="whether new frames can be kept for review")]
    sentence: Annotated[str, Field(description="why sampling has stopped, or labels don't count")]


@dataclass(frozen=True)
class TeachingState(TeachingReport):
    waiting: Annotated[int, Field(description="kept labels that POST /teaching would teach again")]

    @classmethod
    def of(cls, report: TeachingReport, waiting: int) -> "TeachingState":
        fields: dict[str, Any] = vars(report) | {"waiting": waiting}
        if waiting and report.on and not report.labels:
            fields["sentence"] = "It has forgotten what its labels taught, and can learn it again."
        return cls(**fields)


@dataclass(frozen=True)
class StreamState(Stats):
    teaching: TeachingState | None
    stream: str
    settings: StreamSettings
    choices: Annotated[list[str], Field(description="the settings that don't follow a default")]
    last_frame: datetime | None
    status: StatusName
    trouble: bool
    headline: str
    sentence: str
    detail: str
    camera: CameraInfo | None
    accuracy: Accuracy | None
    review: ReviewState


class Total(BaseModel):
    place: str
    direction: str
    label: str
    count: int


class StreamSummary(BaseModel):
    """A stream whose save can't be read just now has only its name and `changed`."""

    stream: str
    changed: datetime
    status: StatusName | None = None
    trouble: bool | None = None
    headline: Annotated[str | None, Field(description="the status in a few words")] = None
    sentence: Annotated[str | None, Field(description="what is wrong, and what to do")] = None
    detail: Annotated[str | None, Field(description="which model answers, on which frames")] = None
    model: Annotated[str | None, Field(description="its model's name")] = None
    camera: Annotated[CameraInfo | None, Field(description="if the server reads it itself")] = None
    last_frame: datetime | None = None
    step: int | None = None
    frames: int | None = None
    drift: float | None = None
    verdict: str | None = None
    today: Annotated[list[Total] | None, Field(description="crossings since midnight")] = None
    places: Annotated[list[str] | None, Field(description="its lines and zones")] = None
    now: Annotated[Reading | None, Field(description="its last class, tags or counts")] = None


class StreamPage(BaseModel):
    streams: list[StreamSummary]
    next: Annotated[str | None, Field(description="pass it as `after` for the next page")]
    counts: Annotated[dict[StatusName, int], Field(description="of all that `search` matches")]
    trouble: Annotated[int, Field(description="how many of those are in trouble")]
    store_failing: Annotated[bool, Field(description="if so, the list may be incomplete")]
    cameras_error: Annotated[str | None, Field(description="of the file's last edit")]


class CameraList(BaseModel):
    file: str | None
    error: Annotated[str | None, Field(description="of its last edit; the list before goes on")]
    cameras: list[CameraInfo]


class ChangedStreams(BaseModel):
    changed: list[str]
    failed: Annotated[dict[str, str], Field(description="the reason for each that is unchanged")]


class CountRow(BaseModel):
    start: datetime
    watched_seconds: Annotated[float, Field(description="of the period; few of them is an outage")]
    place: str
    direction: Literal["in", "out"]
    label: Annotated[str | None, Field(description="null for a place that nothing has crossed")]
    count: int


class CountRows(BaseModel):
    counts: list[CountRow]


class Deleted(BaseModel):
    deleted: str


class SnapshotInfo(BaseModel):
    id: str
    stream: str
    step: int
    created: datetime
    bytes: int
    note: str = ""
    model: Annotated[str | None, Field(description="the fingerprint that it fits")] = None
    settings: Annotated[Settings | None, Field(description="null if it can't be read")] = None


class SnapshotList(BaseModel):
    snapshots: list[SnapshotInfo]


@dataclass(frozen=True, slots=True)
class Moment:
    time: float
    adapted_confidence: float
    frozen_confidence: float
    drift: float | None


@dataclass(frozen=True)
class Mark:
    time: float
    kind: Literal["reset", "restore", "model"]


class History(BaseModel):
    history: list[Moment]
    marks: Annotated[list[Mark], Field(description="when its weights were replaced")]


class LiveFrame(BaseModel):
    time: Annotated[datetime, Field(description="when it was answered")]
    captured: Annotated[float, Field(description="when it was taken, in Unix seconds")]
    served_by: str
    image: Annotated[str, Field(description="a data URI, at most `side` pixels a side")]
    size: Annotated[tuple[int, int], Field(description="that image's width and height")]
    roi: tuple[float, float, float, float] | None
    equalised: Annotated[str | None, Field(description="what the model saw, if it was repaired")]
    prediction: Annotated[FramePrediction | FrameDetections, Field(description="in its pixels")]


class ReviewSummary(BaseModel):
    id: str
    sample: Literal["random", "disputed"]
    time: datetime
    model: str
    served_by: str
    served: Annotated[Reading, Field(description="a class, tags, or a detector's counts")]
    frozen: Annotated[Reading, Field(description="the same, without adapting or equalising")]
    answer: Annotated[Reading, Field(description="the stream's now, without this frame's label")]
    label: Reading | None
    teaches: Annotated[bool, Field(description="false if the label was given with teach=false")]
    suspect: Annotated[bool, Field(description="whether the label looks mistaken")]
    number: Annotated[int, Field(description="of the frames or crops answered before this one")]
    track: Annotated[int | None, Field(description="of a crop, whose label covers all of it")]


class ReviewPage(BaseModel):
    frames: list[ReviewSummary]
    next: Annotated[str | None, Field(description="pass it as `after` for the next page")]
    total: int
    labelled: int
    limited: Annotated[bool, Field(description="whether --review-mb holds it under its setting")]


class ReviewAnswers(BaseModel):
    size: Annotated[tuple[int, int], Field(description="the image's width and height")]
    served: FramePrediction | FrameDetections
    frozen: FramePrediction | FrameDetections


class Label(BaseModel, extra="forbid", strict=True):
    label: Annotated[
        Reading | None,
        Field(
            description="a class, tags, counts by class, or the better mask: served, frozen, same"
        ),
    ]


class NewClass(BaseModel, extra="forbid", strict=True):
    name: str


class Classes(BaseModel):
    classes: Annotated[list[str], Field(description="in the order of their indices")]
    own: Annotated[list[str], Field(description="those that were added to this stream")]


class Views(BaseModel):
    views: Annotated[list[str], Field(description="base64 PNGs, the unmasked one first")]


class ModelInfo(BaseModel):
    name: str
    task: str
    labels: list[str]
    input_size: Annotated[list[int], Field(description="height, width")]
    device: str
    runtime: Annotated[str, Field(description="what computes its answers")]
    precision: str
    fingerprint: Annotated[str, Field(description="hash of the weights; snapshots name it")]
    trained_values: int
    batch_norm: bool
    calibrated: Annotated[bool, Field(description="if not, the equaliser aims at photographs")]
    threshold: Annotated[float | None, Field(description="for streams that set none")]
    learns: Annotated[bool, Field(description="false for an ONNX file, which has no gradient")]
    refused_methods: Annotated[dict[str, str], Field(description="each with the reason")]
    classifier: Annotated["ModelInfo | None", Field(description="that names its tracks")]


class ServedModel(ModelInfo):
    name: Annotated[str, Field(description="that streams and /v2 know it by")]
    source: Annotated[str, Field(description="what the model calls itself")]
    loaded: datetime
    streams: Annotated[int, Field(description="that run on it")]


class ModelList(BaseModel):
    models: Annotated[list[ServedModel], Field(description="the first is the default")]


class Comparison(BaseModel):
    """Both models as they were loaded, on a stream's newest labelled frames."""

    stream: str
    labelled: int
    old: Annotated[float, Field(description="the share that it got right")]
    new: float
    sentence: str


class Reloaded(BaseModel):
    name: str
    fingerprint: str
    was: Annotated[str, Field(description="the fingerprint before")]
    changed: Annotated[bool, Field(description="whether the weights are others")]
    sentence: str
    streams: list[Comparison]
    untaught: Annotated[list[str], Field(description="that have lost what /feedback taught")]


class Status(BaseModel):
    status: Literal["ok"] = "ok"
