"""A server's replies against the truth. Each kind of truth has a file, and callers know none."""

from collections.abc import Mapping
from typing import Any

from evaluation.scoring.base import Scorer
from evaluation.scoring.boxes import BoxScorer
from evaluation.scoring.classes import ClassScorer
from evaluation.scoring.masks import MaskScorer
from evaluation.scoring.tags import TagScorer

SCORERS: dict[str, type[Scorer]] = {
    "classification": ClassScorer,
    "multi-label": TagScorer,
    "segmentation": MaskScorer,
    "detection": BoxScorer,
}


def scorer_for(model: Mapping[str, Any], settings: Mapping[str, Any] = {}) -> Scorer:
    """From a server's description of its model, and the settings of the stream that answers."""
    own = {name: value for name, value in settings.items() if value is not None}
    return SCORERS.get(model["task"], ClassScorer)(model["labels"], {**model, **own})
