"""An ordinary network with all that is needed to use it, and the folder that `finetune` writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save
from timm.models.vision_transformer import checkpoint_filter_fn
from torch import Tensor, nn

from m2a.data.json_files import blaming
from m2a.errors import ModelError
from m2a.models.calibration import FILE as CALIBRATION_FILE
from m2a.models.calibration import Calibration
from m2a.models.networks import create_network
from m2a.models.preprocessing import Preprocessing
from m2a.tasks import TASKS

FORMAT = "m2a-model"
VERSION = 1
RESTORE = "put back the one that came with these weights"


class _Config(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    architecture: str
    arguments: dict[str, Any]
    task: str
    labels: list[str]
    preprocessing: Preprocessing


@dataclass
class Checkpoint:
    name: str
    architecture: str  # timm's name for it
    arguments: dict[str, Any]  # for `create_network`
    task: str
    labels: list[str]
    preprocessing: Preprocessing
    network: nn.Module
    calibration: Calibration | None = None

    def save(self, folder: Path) -> None:
        config = {
            "format": FORMAT,
            "version": VERSION,
            "architecture": self.architecture,
            "arguments": self.arguments,
            "task": self.task,
            "labels": self.labels,
            "preprocessing": asdict(self.preprocessing),
        }
        tensors = {key: t.cpu().contiguous() for key, t in self.network.state_dict().items()}
        # Not by `save_file`, whose file only its owner may read, whatever the umask.
        (folder / "model.safetensors").write_bytes(save(tensors))
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        if self.calibration:
            self.calibration.write(folder / CALIBRATION_FILE)

    @classmethod
    def read(cls, name: str, folder: Path, config: dict[str, Any]) -> "Checkpoint":
        tensors = read_state_dict(folder / "model.safetensors")
        with blaming(folder / "config.json", RESTORE, ModelError):
            if config["version"] > VERSION:
                raise ModelError(f"{name} is in model format {config['version']}; upgrade m2a")
            given = _Config.model_validate(config)
            if unknown := config["preprocessing"].keys() - asdict(given.preprocessing).keys():
                raise ValueError(f"preprocessing has no {min(unknown)!r}")
            if given.task not in TASKS:
                raise ValueError(f"task must be one of {', '.join(TASKS)}")
            task = TASKS[given.task]
            network = task.network(given.architecture, given.arguments, len(given.labels))
            network.load_state_dict(tensors)
        return cls(name=name, network=network, **dict(given))

    def resize(self, size: tuple[int, int]) -> None:
        """Take images of another size. A ViT's position embedding is resampled to match."""
        if size == self.preprocessing.size:
            return
        self.preprocessing = replace(self.preprocessing, size=size)
        if not hasattr(getattr(self.network, "backbone", self.network), "patch_embed"):
            return
        if hasattr(self.network, "backbone"):
            raise ModelError(f"{self.name} segments at one size only; fine-tune it at the new one")
        self.arguments = self.arguments | {"img_size": list(size)}
        network = create_network(self.architecture, self.arguments, len(self.labels))
        network.load_state_dict(checkpoint_filter_fn(self.network.state_dict(), network))  # type: ignore[arg-type]
        self.network = network


@contextmanager
def explaining_permissions(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise ModelError(
            f"this user may not read {path}; have its owner run `chmod -R a+rX` on the model, "
            "outside any container"
        ) from error


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """A file of weights, out of the wrappers that training scripts add. No code is unpickled."""
    with explaining_permissions(path):
        path.open("rb").close()  # safetensors calls any file that it can't open missing
    if path.suffix == ".safetensors":
        tensors: Any = load_file(path)
    else:
        tensors = torch.load(path, map_location="cpu", weights_only=True)
    for wrapper in ("model", "state_dict"):
        tensors = tensors.get(wrapper, tensors)
    return {key.removeprefix("module."): tensor for key, tensor in tensors.items()}
