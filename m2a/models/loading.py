"""From a name or a folder to a model."""

import pickle
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import Tensor

from m2a.data.json_files import blaming, read_object
from m2a.errors import ModelError
from m2a.models.calibration import FILE as CALIBRATION_FILE
from m2a.models.calibration import Calibration
from m2a.models.checkpoint import FORMAT, Checkpoint, explaining_permissions, read_state_dict
from m2a.models.model import Model
from m2a.models.networks import create_network
from m2a.models.preprocessing import Preprocessing
from m2a.models.transformers_layout import read_transformers

DEFAULT_MODEL = "google/vit-base-patch16-224"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
# What a wrong value in another library's config.json may raise.
WRONG_VALUE = (TypeError, AttributeError, IndexError, ZeroDivisionError)


def load_model(
    name: str | Path = DEFAULT_MODEL,
    *,
    weights: str | Path | None = None,
    labels: Sequence[str] | None = None,
    device: str = "auto",
    precision: str = "auto",
    **preprocessing: Any,
) -> Model:
    """Load a timm name, a Hugging Face id or a folder.

    With `weights`, `name` is a timm architecture and the file is its state dict. Further keywords
    override how the model wants its images: size, mean, std, crop and interpolation, as in
    `Preprocessing`, and `calibration`, a file from `m2a calibrate`.
    """
    calibration = preprocessing.pop("calibration", None)
    checkpoint = prepare_checkpoint(name, weights, labels, **preprocessing)
    checkpoint.calibration = find_calibration(name, calibration)
    return Model(checkpoint, device, precision)


def find_calibration(name: str | Path, given: str | Path | None) -> Calibration | None:
    path = Path(given or Path(name) / CALIBRATION_FILE)
    if not path.is_file():
        if given:
            raise ModelError(f"{given} isn't a file; `m2a calibrate` writes one")
        return None
    with explaining_permissions(path):
        return Calibration.read(path)


def prepare_checkpoint(
    name: str | Path,
    weights: str | Path | None = None,
    labels: Sequence[str] | None = None,
    **preprocessing: Any,
) -> Checkpoint:
    checkpoint = read_checkpoint(str(name), weights)
    if not checkpoint.labels:
        raise ModelError(f"{name} has no classifier; give it one with `m2a finetune`")
    if labels is not None:
        if len(labels) != len(checkpoint.labels):
            raise ModelError(f"{name} has {len(checkpoint.labels)} classes, not {len(labels)}")
        checkpoint.labels = list(labels)
    checkpoint.resize(preprocessing.pop("size", checkpoint.preprocessing.size))
    checkpoint.preprocessing = replace(checkpoint.preprocessing, **preprocessing)
    return checkpoint


def read_checkpoint(name: str, weights: str | Path | None = None) -> Checkpoint:
    try:
        if weights is not None:
            return _read_timm(name, {"architecture": name}, read_state_dict(Path(weights)))
        folder = Path(name) if Path(name).is_dir() else _download(name)
        config = _read_config(folder)
        if config.get("format") == FORMAT:
            return Checkpoint.read(name, folder, config)
        files = [folder / file for file in WEIGHT_FILES if (folder / file).exists()]
        if not files:
            raise ModelError(f"{name} holds neither {' nor '.join(WEIGHT_FILES)}")
        if "architecture" in config:
            return _read_timm(name, config, read_state_dict(files[0]))
        return read_transformers(name, folder, config, read_state_dict(files[0]))
    except pickle.UnpicklingError:
        raise ModelError(
            f"{weights or name} holds more than tensors, and code is never unpickled; "
            "save only the model's state_dict()"
        ) from None
    except KeyError as error:
        raise ModelError(
            f"{name} isn't a timm or Transformers model: {error} is missing"
        ) from error
    except (OSError, ValueError, RuntimeError, SafetensorError, *WRONG_VALUE) as error:
        raise ModelError(f"can't load {name}: {' '.join(str(error).split())[:400]}") from error


def _read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    with explaining_permissions(path), blaming(path, "copy or fetch it again", ModelError):
        return read_object(path)


def is_fine_tuned(name: str) -> bool:
    """Whether a model that `read_checkpoint` can read is a folder that `finetune` wrote."""
    config = Path(name) / "config.json"
    return config.is_file() and _read_config(config.parent).get("format") == FORMAT


def _download(name: str) -> Path:
    repository = name.removeprefix("hf_hub:").removeprefix("hf-hub:")
    if timm.is_model(name):
        repository = getattr(timm.get_pretrained_cfg(name), "hf_hub_id", None) or name
    try:
        folder = Path(hf_hub_download(repository, "config.json")).parent
    except Exception as error:  # the hub's client raises its HTTP library's errors as well
        raise ModelError(
            f"{name} is not a folder, and not a model that Hugging Face could supply; check the "
            f"name and the connection ({type(error).__name__})"
        ) from error
    is_timm = "architecture" in _read_config(folder)
    for alternatives in (WEIGHT_FILES, () if is_timm else ("preprocessor_config.json",)):
        for file in alternatives:
            try:
                hf_hub_download(repository, file)
                break
            except EntryNotFoundError:
                continue
    return folder


def _read_timm(name: str, config: dict[str, Any], tensors: dict[str, Tensor]) -> Checkpoint:
    architecture = config["architecture"].removeprefix("timm/")
    if not timm.is_model(architecture):
        raise ModelError(f"timm has no architecture {architecture!r}")
    known = timm.get_pretrained_cfg(architecture)
    card = (known.to_dict() if known else {}) | config.get("pretrained_cfg", config)
    head = card["classifier"] if isinstance(card["classifier"], str) else card["classifier"][0]
    classes = len(tensors.get(f"{head}.weight", ()))
    arguments = {k: v for k, v in config.get("model_args", {}).items() if k != "num_classes"}
    if config.get("global_pool"):
        arguments["global_pool"] = config["global_pool"]
    network = create_network(architecture, arguments, classes)
    network.load_state_dict(tensors)
    size = (
        getattr(getattr(network, "patch_embed", None), "img_size", None) or card["input_size"][1:]
    )
    crop = 0 if card.get("crop_mode") == "squash" else min(card["crop_pct"], 1)
    preprocessing = Preprocessing(
        (size[0], size[1]), tuple(card["mean"]), tuple(card["std"]), crop, card["interpolation"]
    )
    labels = _timm_labels(config, classes)
    return Checkpoint(
        name, architecture, arguments, "classification", labels, preprocessing, network
    )


def _timm_labels(config: dict[str, Any], classes: int) -> list[str]:
    names = config.get("label_names") or config.get("labels")
    if isinstance(names, list):
        return [config.get("label_descriptions", {}).get(name, name) for name in names]
    if subset := infer_imagenet_subset({"num_classes": classes}):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index) for index in range(classes)]
    return [str(index) for index in range(classes)]
