"""The flags by which a command opens a model as the server had it, and a stream's snapshot."""

import argparse
from pathlib import Path
from typing import Any

from m2a.cli import names
from m2a.models.loading import DEFAULT_MODEL
from m2a.models.preprocessing import parse_size
from m2a.tasks import TASKS


def add_model_arguments(parser: argparse.ArgumentParser, *, serving: bool = True) -> None:
    """Without `serving`, it leaves out the flags that matter only to answers."""
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a name or a folder (%(default)s)")
    served = parser.add_argument_group("as given to the server").add_argument
    if serving:
        add("--snapshot", type=Path, help="a stream's snapshot; without it, the frozen model")
        served("--calibration", type=Path)
    served("--labels", type=names)
    served("--task", choices=list(TASKS))
    served("--weights", type=Path)
    served("--image-size", type=parse_size, dest="size")
    served("--mean", type=_colour)
    served("--std", type=_colour)
    served("--crop", type=float)
    served("--interpolation")
    served("--transform-input", choices=["true", "false"])


def model_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """For `load_model` and `prepare_checkpoint`."""
    served = (
        "weights",
        "task",
        "calibration",
        "labels",
        "size",
        "mean",
        "std",
        "crop",
        "interpolation",
        "transform_input",
    )
    return {name: value for name in served if (value := getattr(options, name, None)) is not None}


def _colour(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))
