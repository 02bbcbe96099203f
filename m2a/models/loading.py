"""From a name, a file, a folder or a module to a model."""

import os
import pickle
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import nn

from m2a.cli import names
from m2a.equaliser.calibration import FILE as CALIBRATION_FILE
from m2a.equaliser.calibration import Calibration
from m2a.errors import ModelError
from m2a.models.card import Card
from m2a.models.decoders import LAYOUTS
from m2a.models.loaders.choices import (
    checked,
    checked_overrides,
    settle_labels,
    settle_preprocessing,
    settle_task,
    warn_of_guesses,
)
from m2a.models.loaders.state_dicts import explaining_permissions
from m2a.models.model import Model
from m2a.tasks import TASKS

DEFAULT_MODEL = "google/vit-base-patch16-224"
# What a wrong value in another library's config.json may raise.
WRONG_VALUE = (TypeError, AttributeError, IndexError, ZeroDivisionError)

Source = str | Path | nn.Module


def load_model(
    name: Source = DEFAULT_MODEL,
    *,
    weights: str | Path | None = None,
    labels: Sequence[str] | Path | None = None,
    device: str = "auto",
    precision: str = "auto",
    runtime: str = "auto",
    **preprocessing: Any,
) -> Model:
    """Load a Hugging Face id, a timm or torchvision name, a folder, an ONNX file or a module.

    With `weights`, `name` gives the architecture and the file its state dict. `labels` may be a
    file of names. Further keywords override how the model wants its images: size, mean, std, crop
    and interpolation, as in `Preprocessing`; `calibration`, a file from `m2a calibrate`; `task`,
    for a model that doesn't name its own; `layout`, for an ONNX detector that doesn't; and
    `transform_input`, as torchvision's GoogLeNet or Inception was trained.
    """
    calibration, task = preprocessing.pop("calibration", None), preprocessing.pop("task", None)
    card = prepare_checkpoint(name, weights, labels, task, **preprocessing)
    card.calibration = find_calibration(name, calibration) or card.calibration
    return Model(card, device, precision, runtime)


def find_calibration(name: Source, given: str | Path | None) -> Calibration | None:
    checked("calibration", given, Path | None, "a file's path")
    if given and not os.path.isfile(given):
        raise ModelError(f"{given} isn't a file; `m2a calibrate` writes one")
    if not given and isinstance(name, nn.Module):
        return None
    path = Path(given or Path(str(name)) / CALIBRATION_FILE)
    with explaining_permissions(path):
        return Calibration.read(path) if path.is_file() else None


def prepare_checkpoint(
    name: Source,
    weights: str | Path | None = None,
    labels: Sequence[str] | Path | None = None,
    task: str | None = None,
    layout: str | None = None,
    **preprocessing: Any,
) -> Card:
    if not isinstance(name, nn.Module):
        checked("name", name, Path, "a model's name, a path or a torch.nn.Module")
    checked("weights", weights, Path | None, "a file's path")
    if isinstance(labels, Path) or (isinstance(labels, str) and os.path.isfile(labels)):
        labels = names(os.path.abspath(labels))
    checked("labels", labels, list[str | int] | None, "a list of class names, or a file of them")
    labels = None if labels is None else list(map(str, labels))
    for argument, value, choices in [("task", task, TASKS), ("layout", layout, LAYOUTS)]:
        if value not in (None, *choices):
            raise ModelError(f"{argument} must be one of {', '.join(choices)}, not {value!r}")
    transform_input = preprocessing.pop("transform_input", None)
    given = checked_overrides(preprocessing)
    card = read_checkpoint(name, weights, task, given.get("size"), len(labels or ()), layout)
    if transform_input is not None:
        from m2a.models.loaders import from_torchvision

        wish = checked("transform_input", transform_input, bool, "True or False")
        from_torchvision.set_transform_input(card, wish)
    settle_task(card, task, labels)
    card.resize(given.get("size", card.preprocessing.size))
    card.make_head(labels or ())
    settle_labels(card, labels)
    settle_preprocessing(card, given)
    warn_of_guesses(card, given)
    return card


def read_checkpoint(
    name: Source,
    weights: str | Path | None = None,
    task: str | None = None,
    size: tuple[int, int] | None = None,
    classes: int = 0,
    layout: str | None = None,
) -> Card:
    """`task`, `size`, `classes` and `layout` are hints, for a model that doesn't state them."""
    shown = type(name).__name__ if isinstance(name, nn.Module) else str(name)
    try:
        if weights is not None and (isinstance(name, nn.Module) or _is_onnx(shown)):
            raise ModelError(f"{shown} has its weights already; leave out weights")
        if layout and not _is_onnx(shown):
            raise ModelError(f"a layout is for ONNX detectors, and {shown} isn't one")
        # Each loader is imported when it is needed, since timm alone takes seconds.
        if isinstance(name, nn.Module):
            from m2a.models.loaders import from_module

            return from_module.read(name, size, task)
        if _is_onnx(shown):
            _need_onnx(shown)
            from m2a.models.loaders import from_onnx

            return from_onnx.read(shown, size, classes, layout, task)
        from m2a.models.loaders import by_name

        return by_name.read(shown, None if weights is None else Path(weights), task)
    except pickle.UnpicklingError:
        raise ModelError(
            f"{weights or shown} holds more than tensors, and code is never unpickled; "
            "save only the model's state_dict()"
        ) from None
    except KeyError as error:
        kind = "in its layout" if _is_onnx(shown) else "a timm or Transformers model"
        raise ModelError(f"{shown} isn't {kind}: {error} is missing") from error
    except (OSError, ValueError, RuntimeError, EOFError, SafetensorError, *WRONG_VALUE) as error:
        raise ModelError(f"can't load {shown}: {' '.join(str(error).split())[:400]}") from error


def _need_onnx(name: str) -> None:
    try:
        import_module("onnxruntime"), import_module("onnx")
    except ImportError:
        raise ModelError(f"{name} needs the `onnx` extra: pip install 'm2a[onnx]'") from None


def _is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx") and not Path(name).is_dir()
