"""From each earlier version of the snapshot format to the next."""

from dataclasses import replace
from typing import Any

from m2a.models.model import Model
from m2a.models.parameters import ALL_GROUPS, EARLY_NORMS, NORM_GROUPS
from m2a.settings import Settings

Values = dict[str, Any]  # by dotted path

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


def from_version_1(values: Values, settings: Settings, model: Model) -> tuple[Values, Settings]:
    """Version 1 had no stages, and only the length of its weights told which groups they held."""
    renamed = {}
    for path, value in values.items():
        old = next((prefix for prefix in RENAMED_IN_2 if path.startswith(prefix)), "")
        renamed[RENAMED_IN_2.get(old, "") + path.removeprefix(old)] = value

    length = len(values["tensors.weights"])
    whole_model, early_only = length > len(model.norms.source), length == model.norms.early
    if not (whole_model or early_only):
        # On a network of unknown layout, `early` used to train all norms. Such a stream goes on so.
        settings = replace(settings, layers="all")
    norms = NORM_GROUPS if settings.layers == "all" else (EARLY_NORMS,)
    groups = model.parameter_groups(*(ALL_GROUPS if whole_model else norms))
    return renamed | {f"groups.{name}": shape for name, shape in groups.shapes.items()}, settings


def from_version_2(values: Values, settings: Settings, model: Model) -> tuple[Values, Settings]:
    """Version 2 lacked only the checksum."""
    return values, settings


def from_version_3(values: Values, settings: Settings, model: Model) -> tuple[Values, Settings]:
    """Version 3 had no equaliser. Its streams go on without one until they are reset."""
    return values | {"stages.legacy": True}, settings


MIGRATIONS = {1: from_version_1, 2: from_version_2, 3: from_version_3}
