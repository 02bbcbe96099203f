"""The settings that every stream has. A method or a stage declares its own in a subclass."""

from dataclasses import dataclass, field, make_dataclass
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from m2a.media.polygons import check_places, check_polygons
from m2a.media.roi import Roi, check_roi

MOST_CLASSES = 5000  # that a setting names
MOST_OWN_CLASSES = 200

Switch = Literal["auto", "on", "off"]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
# Said as a list, since some OpenAPI tools can't read a tuple's schema.
ROI_SCHEMA = {
    "type": "array",
    "items": {"type": "number", "minimum": 0, "maximum": 1},
    "minItems": 4,
    "maxItems": 4,
}
CheckedRoi = Annotated[Roi, BeforeValidator(check_roi), WithJsonSchema(ROI_SCHEMA)]
_POINT = ROI_SCHEMA | {"minItems": 2, "maxItems": 2}
_POLYGON = {"type": "array", "items": _POINT, "minItems": 3}
_LINE = _POLYGON | {"minItems": 2, "maxItems": 2}
Polygons = Annotated[
    list[Any], BeforeValidator(check_polygons), WithJsonSchema({"type": "array", "items": _POLYGON})
]
Lines = Annotated[
    dict[str, Any],
    BeforeValidator(partial(check_places, "lines")),
    WithJsonSchema({"type": "object", "additionalProperties": _LINE}),
]
Zones = Annotated[
    dict[str, Any],
    BeforeValidator(partial(check_places, "zones")),
    WithJsonSchema({"type": "object", "additionalProperties": _POLYGON}),
]
ClassName = str | Annotated[int, Field(ge=0, strict=True)]
Classes = Annotated[
    list[ClassName],
    Field(min_length=1, max_length=MOST_CLASSES),
    BeforeValidator(lambda given: given.tolist() if hasattr(given, "tolist") else given),
]
ClassThresholds = Annotated[
    dict[ClassName, Share],
    Field(max_length=MOST_CLASSES),
    BeforeValidator(lambda given: {} if given is None else given),
]
OwnClasses = Annotated[
    list[str], Field(max_length=MOST_OWN_CLASSES), BeforeValidator(lambda given: given or [])
]
GuardPart = Literal["none", "hesitation", "takeover", "rollback"]


def setting(default: Any, description: str, **bounds: float) -> Any:
    """A field with pydantic's `ge` and `le`. Text or a bool is never taken for a number."""
    strict = {"strict": True} if bounds or isinstance(default, bool) else {}
    metadata = {"description": description, **strict, **bounds}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class CoreSettings:
    guard: bool = setting(True, "serve the frozen model when adapting seems to harm")
    budget: Share | Literal["adaptive", "auto"] = setting(
        "adaptive",
        "share of a full step's cost to spend on learning; `adaptive` spends while that pays, and "
        "`auto` takes spare time. Without the guard the default is 1. With it, a detector's or "
        "segmenter's is 0, and that of a detector's classifier 0.05",
    )
    layers: Literal["early", "all"] = setting(
        "early", "norm layers to train; `early` leaves out the network's last stage or quarter"
    )
    optimizer: Literal["adam", "adamw", "sgd"] = setting("adam", "the update rule")
    learning_rate: float = setting(1e-3, "size of an update", ge=0, le=1)
    rate_scaling: Literal["none", "linear", "capped"] = setting(
        "none",
        "`linear` takes 1/64 of the rate for each frame, and `capped` 1/32 up to all of it. A new "
        "`learning_rate` alone turns this off",
    )
    nesterov: bool = setting(False, "give SGD Nesterov's momentum")
    beta1: float = setting(0.9, "Adam's first decay, or SGD's momentum", ge=0, le=0.9999)
    beta2: float = setting(0.999, "Adam's second decay", ge=0, le=0.999999)
    weight_decay: float = setting(0.0, "L2 penalty, or AdamW's decay", ge=0, le=1)
    steps: int = setting(1, "gradient steps for each batch", ge=1, le=16)
    min_batch: int = setting(4, "frames to gather before learning", ge=1, le=256)
    seed: int = setting(0, "start of the stream's randomness", ge=0, le=2**32 - 1)
    guard_without: GuardPart = setting("none", "a part of the guard to leave out, for ablation")
    enhance: Literal["auto", "spectrum", "none"] = setting(
        "auto", "whether the equaliser repairs frames; `auto` follows the guard"
    )
    enlarge: Literal["auto", "always"] = setting(
        "auto", "a detector's small frames to its own size; `auto` spares noisy and blurred ones"
    )
    roi: CheckedRoi | None = setting(None, "the only part of each frame that the model sees")
    threshold: float | None = setting(
        None,
        "confidence under which an answer is uncertain or a box is left out; else the model's",
        ge=0,
        le=1,
    )
    classes: Classes | None = setting(None, "the only classes that a detector reports")
    class_thresholds: ClassThresholds = setting({}, "for a detector's classes, over `threshold`")
    ignore: Polygons = setting([], "where a detector reports no box, judged by the box's centre")
    suppress: Switch = setting("auto", "a detector's repeated boxes; `auto` follows the guard")
    lines: Lines = setting({}, "where things are counted; `in` crosses from left to right")
    zones: Zones = setting({}, "where things are counted as they enter and leave")
    tracking: Switch = setting(
        "auto", "of a detector's boxes; `auto` is on with a line, a zone or a classifier"
    )
    teaching: Switch = setting("auto", "whether labels change the answers; `auto` unless `source`")
    own_classes: OwnClasses = setting([], "classes that the model lacks, which labels may name")
    review_frames: int = setting(
        0, "frames that a server keeps for you to label; 0 keeps none", ge=0, le=1000
    )

    def guards_with(self, part: GuardPart) -> bool:
        return self.guard and self.guard_without != part


def switch(name: str, description: str, default: Switch = "auto") -> type[CoreSettings]:
    """The settings of a stage that has only its switch."""
    fields = [(name, Switch, setting(default, description))]
    return make_dataclass(name, fields, bases=(CoreSettings,), frozen=True, kw_only=True)
