"""From each earlier version of the snapshot format to the next."""

from typing import Any

import torch

from m2a.adapt import METHODS
from m2a.models.model import Model
from m2a.models.parameters import ALL_GROUPS, EARLY_NORMS, NORM_GROUPS
from m2a.settings import RESTARTING, Settings
from m2a.state.stream import State
from m2a.stored import leaves

Values = dict[str, Any]  # by dotted path, or settings by name

# The first prefix that fits a path is replaced.
RENAMED_IN_2 = {
    "intake.waiting.by_source": "pending.by_frozen",
    "intake.waiting.": "pending.",
    "intake.continuity.usual": "stages.temporal_smoothing.mean",
    "intake.continuity.with_last": "stages.temporal_smoothing.lagged_product",
    "intake.continuity.with_itself": "stages.temporal_smoothing.own_product",
    "intake.continuity.": "stages.temporal_smoothing.",
    "intake.": "answers.",
    "guard.murky": "stages.enhance.murky",
    "guard.last_thumbnail": "stages.frame_filter.last_thumbnail",
    "guard.blank_in_a_row": "stages.frame_filter.skipped_in_a_row",
    "guard.labelled.": "guard.feedback.",
}
RENAMED_IN_5 = {"stages.equaliser.": "equaliser."}
GONE_IN_5 = ("stages.legacy", "stages.enhance.murky")

# The values of `guard_without` that each stage's own switch has replaced.
STAGE_BY_GUARD_PART = {
    "sift": "frame_filter",
    "choice": "sample_selection",
    "continuity": "temporal_smoothing",
    "stride": "update_clipping",
    "pull": "decay_to_source",
    "blend": "batch_norm_prior",
}
# Before version 5, a file held every setting. These were the defaults, which must stay as they are
# here when today's change. A baseline's own are its paper's, and don't change.
DEFAULTS_BEFORE_5 = {
    "method": "m2a", "guard": True, "budget": 1, "layers": "early", "optimizer": "adam",
    "learning_rate": 1e-3, "rate_scaling": "none", "nesterov": False, "beta1": 0.9, "beta2": 0.999,
    "weight_decay": 0, "steps": 1, "min_batch": 4, "seed": 0, "guard_without": "none", "roi": None,
    "threshold": None, "review_frames": 0, "family": "patch", "views": 3, "mask_step": 0.1,
    "patches": 1, "aligned": False, "fill": "model-mean", "cutoff": 0.5, "consistency_weight": 1,
    "entropy_weight": 1, "ranking_weight": 0,
    "enhance": "auto", "enlarge": "auto", "token_dropping": "auto",
    **dict.fromkeys(STAGE_BY_GUARD_PART.values(), "auto"),
}  # fmt: skip


def choices_in(stored: Values, version: int, model: Model) -> Values:
    """A stored value that equals its release's default is no choice, unless the guard is off."""
    if version >= 5:
        return stored
    stored, part = dict(stored), stored["guard_without"]
    if part == "contrast" and stored.get("enhance", "auto") == "auto":
        stored["enhance"] = "none"
    elif stored.get("enhance") == "contrast":
        stored["enhance"] = "auto" if stored["guard"] else "spectrum"
    if part in STAGE_BY_GUARD_PART and stored.get(STAGE_BY_GUARD_PART[part], "auto") == "auto":
        stored[STAGE_BY_GUARD_PART[part]] = "off"
    if part in (*STAGE_BY_GUARD_PART, "contrast"):
        stored["guard_without"] = "none"
    stored = Settings(**{"rate_scaling": "none", "nesterov": False} | stored).choices  # new in 2
    if not stored["guard"]:
        return stored

    own = METHODS[stored["method"]].defaults_for(model, ())
    usual = vars(Settings()) | DEFAULTS_BEFORE_5 | own
    choices = {name: value for name, value in stored.items() if value != usual[name]}
    # Its tensors fit only what they had, and a rate of one's own now turns scaling off.
    today = Settings.resolve(choices, model)
    kept = (name for name in (*RESTARTING, "rate_scaling") if name in stored)
    return choices | {name: stored[name] for name in kept if getattr(today, name) != stored[name]}


def from_version_1(values: Values, choices: Values, model: Model) -> tuple[Values, Values]:
    """Version 1 had no stages, and only the length of its weights told which groups they held."""
    sizes = {name: len(model.backend.parameters(name)) for name in NORM_GROUPS}
    names: tuple[str, ...] = ALL_GROUPS
    if (length := len(values["tensors.weights"])) <= sum(sizes.values()):
        if length != sizes[EARLY_NORMS]:
            # On a network of unknown layout, `early` trained all norms. Its stream goes on so.
            choices = choices | {"layers": "all"}
        names = NORM_GROUPS if Settings.resolve(choices, model).layers == "all" else (EARLY_NORMS,)
    shapes = {f"groups.{name}": tuple(model.backend.parameters(name).shape) for name in names}
    return _renamed(values, RENAMED_IN_2) | shapes, choices


def from_version_4(values: Values, choices: Values, model: Model) -> tuple[Values, Values]:
    """The equaliser was a stage, and frames of one size had no aspects."""
    values = {
        path: v for path, v in _renamed(values, RENAMED_IN_5).items() if path not in GONE_IN_5
    }
    frames, aspects = values["pending.frames"], values.get("pending.aspects")
    if aspects is None or aspects.ndim == 2:
        height, width = frames.shape[2:]
        values["pending.aspects"] = torch.full((len(frames),), width / (height or 1))
    return values, choices


def for_two_classes(values: Values, fresh: State) -> Values:
    """A model with one output once had one class, always sure. What rests on that starts anew."""
    by_confidence = ("monitor.", "guard.evidence.", "pending.")
    return values | {
        path: value
        for path, value in leaves(fresh)
        if (path.startswith(by_confidence) and not path.endswith("spectrum"))
        or (isinstance(value, torch.Tensor) and values.get(path, value).shape != value.shape)
    }


def _renamed(values: Values, prefixes: dict[str, str]) -> Values:
    renamed = {}
    for path, value in values.items():
        old = next((prefix for prefix in prefixes if path.startswith(prefix)), "")
        renamed[prefixes.get(old, "") + path.removeprefix(old)] = value
    return renamed


MIGRATIONS = {1: from_version_1, 4: from_version_4}  # 2 and 3 only lacked parts that start afresh
