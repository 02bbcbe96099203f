"""From a name, a file, a folder or a module to a model."""

import os
import pickle
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors import SafetensorError
from torch import nn

from m2a.cli import names
from m2a.data.json_files import blaming, read_object
from m2a.equaliser.calibration import FILE as CALIBRATION_FILE
from m2a.equaliser.calibration import Calibration
from m2a.errors import ModelError
from m2a.models.adapters import WEIGHTS, Detector
from m2a.models.card import Card
from m2a.models.checkpoint import FORMAT, Checkpoint
from m2a.models.decoders import LAYOUTS
from m2a.models.loaders import (
    from_clip,
    from_module,
    from_timm,
    from_torchvision,
    from_transformers,
    transformers_layout,
)
from m2a.models.loaders.choices import (
    checked,
    checked_overrides,
    settle_labels,
    settle_preprocessing,
    settle_task,
    warn_of_guesses,
)
from m2a.models.loaders.state_dicts import MERGE_IT, explaining_permissions
from m2a.models.model import Model
from m2a.tasks import TASKS

DEFAULT_MODEL = "google/vit-base-patch16-224"
WEIGHT_FILES = (WEIGHTS, "pytorch_model.bin")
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
        wish = checked("transform_input", transform_input, bool, "True or False")
        from_torchvision.set_transform_input(card, wish)
    settle_task(card, task, labels)
    card.resize(given.get("size", card.preprocessing.size))
    if isinstance(card, Checkpoint) and card.head_for:
        card.labels = list(labels or ())
        card.network.head = card.head_for(card.labels)
        card.head_for = None  # which frees the text encoder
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
        if isinstance(name, nn.Module):
            return from_module.read(name, size, task)
        if _is_onnx(shown):
            _need_onnx(shown)
            from m2a.models.loaders import from_onnx

            return from_onnx.read(shown, size, classes, layout, task)
        return _read_by_name(shown, None if weights is None else Path(weights), task)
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


def is_fine_tuned(name: str) -> bool:
    """Whether a model that `read_checkpoint` can read is a folder that `finetune` wrote."""
    config = Path(name) / "config.json"
    return config.is_file() and _read_config(config.parent).get("format") == FORMAT


def _read_by_name(name: str, weights: Path | None, task: str | None) -> Checkpoint:
    in_timm, local = timm.is_model(name.removeprefix("timm/")), Path(name).is_dir()
    if weights and in_timm:
        return from_timm.read(name, {"architecture": name}, weights, own=True)
    only_in_torchvision = name in from_torchvision.NAMES and not in_timm
    if not local and (name.startswith(from_torchvision.PREFIX) or only_in_torchvision):
        return from_torchvision.read(name, weights)
    if Path(name).is_file():
        raise ModelError(f"{name} is a file; pass it as --weights, and its architecture as --model")

    source = name if local else _repository(name)
    folder = Path(name) if local else _download_config(name, source)
    with explaining_permissions(folder):
        _refuse_adapter(name, source)
    config = _read_config(folder)
    if config.get("format") == FORMAT:
        if weights:
            raise ModelError(f"{name} has its weights already; leave out weights")
        return Checkpoint.read(name, folder, config, _read_detector)
    if "architecture" in config:
        if not (file := weights or _find(source, WEIGHT_FILES)):
            raise ModelError(f"{name} holds neither {' nor '.join(WEIGHT_FILES)}")
        return from_timm.read(name, config, file, own=weights is not None)
    if from_clip.is_clip(config) and not (weights and task):  # those bring a head of their own
        if weights:
            raise ModelError(
                "a CLIP takes no weights; save it with `save_pretrained`, and name that"
            )
        return from_clip.read(name, source)
    if transformers_layout.maps(config) and not weights and (file := _find(source, WEIGHT_FILES)):
        processor = _read_processor_config(source)
        if checkpoint := transformers_layout.read(name, source, config, file, processor, task):
            return checkpoint
    return from_transformers.read(name, source, config, weights, task)


def _read_detector(folder: Path, library: str, architecture: str, arguments: Any) -> Detector:
    if library == "transformers":
        return from_transformers.read_detector(str(folder), folder, arguments)
    network = from_torchvision.read(architecture, folder / WEIGHTS).network
    if not isinstance(network, Detector):
        raise ValueError(f"{architecture} isn't a detector")
    return network


def _need_onnx(name: str) -> None:
    try:
        import_module("onnxruntime"), import_module("onnx")
    except ImportError:
        raise ModelError(f"{name} needs the `onnx` extra: pip install 'm2a[onnx]'") from None


def _refuse_adapter(name: str, source: str) -> None:
    """Beside a whole model too, since Transformers would add it to that."""
    if _find(source, ["adapter_config.json"]):
        raise ModelError(f"{name} holds an adapter, such as LoRA's; {MERGE_IT}")


def _is_onnx(name: str) -> bool:
    return name.lower().endswith(".onnx") and not Path(name).is_dir()


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    with explaining_permissions(path), blaming(path, "copy or fetch it again", ModelError):
        return read_object(path)


def _read_processor_config(source: str) -> dict[str, Any] | None:
    """In the order in which Transformers looks."""
    whole = _find(source, ["processor_config.json"])
    if whole and (nested := read_object(whole).get("image_processor")):
        return dict(nested)
    own = _find(source, ["preprocessor_config.json"])
    return read_object(own) if own else None


def _repository(name: str) -> str:
    if timm.is_model(name):
        return getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or name
    return name.removeprefix("hf_hub:").removeprefix("hf-hub:")


def _download_config(name: str, repository: str) -> Path:
    try:
        return Path(hf_hub_download(repository, "config.json")).parent
    except Exception as error:  # the hub's client raises its HTTP library's errors as well
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            _refuse_adapter(name, repository)
        raise ModelError(
            f"{name} is not a folder, and not a model that Hugging Face could supply; check the "
            f"name and the connection ({type(error).__name__})"
        ) from error


def _find(source: str, files: Sequence[str]) -> Path | None:
    """The first of these files that a folder or a repository has."""
    if Path(source).is_dir():
        return next(filter(Path.exists, (Path(source, file) for file in files)), None)
    for file in files:
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(source, file))
    return None
