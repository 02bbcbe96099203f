"""Which library a name or a folder belongs to, and fetching its files."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from m2a.data.json_files import blaming, read_object
from m2a.errors import ModelError
from m2a.models.adapters import WEIGHTS, Detector
from m2a.models.checkpoint import FORMAT, Checkpoint
from m2a.models.loaders import (
    from_clip,
    from_timm,
    from_torchvision,
    from_transformers,
    transformers_layout,
)
from m2a.models.loaders.state_dicts import MERGE_IT, explaining_permissions

WEIGHT_FILES = (WEIGHTS, "pytorch_model.bin")


def is_fine_tuned(name: str) -> bool:
    """Whether a model that `read_checkpoint` can read is a folder that `finetune` wrote."""
    config = Path(name) / "config.json"
    return config.is_file() and _read_config(config.parent).get("format") == FORMAT


def read(name: str, weights: Path | None, task: str | None) -> Checkpoint:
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


def _refuse_adapter(name: str, source: str) -> None:
    """Beside a whole model too, since Transformers would add it to that."""
    if _find(source, ["adapter_config.json"]):
        raise ModelError(f"{name} holds an adapter, such as LoRA's; {MERGE_IT}")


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
