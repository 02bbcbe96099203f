"""A stream's settings, defined once. Flags, the request schema and the docs derive from here."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, Union, get_args, get_origin

from m2a.errors import SettingsError

Family = Literal["patch", "pixel", "all-freq", "low-freq", "high-freq"]
MethodName = Literal[
    "m2a", "source", "pseudo-label", "tent", "sar", "deyo", "roid", "rem", "rdumb", "cotta", "rotta"
]
GuardPart = Literal[
    "none",
    "sift",
    "choice",
    "contrast",
    "continuity",
    "stride",
    "pull",
    "blend",
    "hesitation",
    "takeover",
    "rollback",
]


def _setting(default: Any, description: str, **bounds: float) -> Any:
    return field(default=default, metadata={"description": description, **bounds})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How one stream adapts. The defaults are those of M2A's authors."""

    method: MethodName = _setting("m2a", "how to adapt; `source` is the frozen model")
    guard: bool = _setting(True, "keep the stream from getting worse than the frozen model")
    budget: float | Literal["auto"] = _setting(
        1.0, "share of a full step's cost to spend on learning; `auto` takes spare time", ge=0, le=1
    )
    family: Family = _setting("patch", "what a mask removes")
    views: int = _setting(3, "views of each frame, the unmasked one included", ge=1, le=8)
    mask_step: float = _setting(0.1, "share that each further view masks", ge=0, le=1)
    patches: int = _setting(1, "squares in a `patch` mask", ge=1, le=256)
    aligned: bool = _setting(False, "`patch` masks whole tokens instead of `patches` squares")
    fill: Literal["model-mean", "frame-mean"] = _setting("model-mean", "colour of masked pixels")
    cutoff: float = _setting(0.5, "radius between the low and the high band", ge=0, le=1)
    consistency_weight: float = _setting(1.0, "weight of equation 1; 0 is off", ge=0, le=100)
    entropy_weight: float = _setting(1.0, "weight λ of equation 2; 0 is off", ge=0, le=100)
    ranking_weight: float = _setting(0.0, "weight of REM's ranking loss; 0 is off", ge=0, le=100)
    layers: Literal["early", "all"] = _setting(
        "early", "norm layers to train; `early` spares a ViT's last quarter or a CNN's last stage"
    )
    optimizer: Literal["adam", "sgd"] = _setting("adam", "the update rule")
    learning_rate: float = _setting(1e-3, "size of an update", ge=0, le=1)
    beta1: float = _setting(0.9, "Adam's first decay, or SGD's momentum", ge=0, le=0.9999)
    beta2: float = _setting(0.999, "Adam's second decay", ge=0, le=0.999999)
    weight_decay: float = _setting(0.0, "L2 penalty on the trained values", ge=0, le=1)
    steps: int = _setting(1, "gradient steps for each batch", ge=1, le=16)
    min_batch: int = _setting(4, "frames to gather before learning", ge=1, le=256)
    seed: int = _setting(0, "start of the stream's randomness", ge=0, le=2**32 - 1)
    guard_without: GuardPart = _setting("none", "a part of the guard to leave out, for ablation")

    def guards_with(self, part: GuardPart) -> bool:
        return self.guard and self.guard_without != part

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if not _is_a(value, setting.type) or not _in_bounds(value, setting.metadata):
                raise SettingsError(
                    f"{setting.name} must be {allowed_values(setting.name)}, not {value!r}"
                )
        if (self.views - 1) * self.mask_step >= 1:
            raise SettingsError(
                f"{self.views} views at a mask_step of {self.mask_step} would mask the whole "
                "frame; lower views or mask_step"
            )


SETTINGS = {setting.name: setting for setting in fields(Settings)}


def allowed_values(name: str) -> str:
    """What a setting may be, in words."""
    setting = SETTINGS[name]
    if get_origin(setting.type) is Literal:
        return "one of " + ", ".join(get_args(setting.type))
    if setting.type is bool:
        return "true or false"
    kind = "a whole number" if setting.type is int else "a number"
    words = "".join(f", or {word}" for part in get_args(setting.type) for word in get_args(part))
    return f"{kind} from {setting.metadata['ge']} to {setting.metadata['le']}{words}"


def _is_a(value: object, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) is Union:
        return any(_is_a(value, part) for part in get_args(kind))
    if kind is bool or isinstance(value, bool):
        return kind is type(value)
    return isinstance(value, int | float if kind is float else kind)


def _in_bounds(value: Any, bounds: Any) -> bool:
    return (
        "ge" not in bounds or isinstance(value, str) or bool(bounds["ge"] <= value <= bounds["le"])
    )
