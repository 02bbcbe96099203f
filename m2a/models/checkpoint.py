"""A torch network with all that is needed to use it, and the folder that `finetune` writes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import nn

from m2a.data.json_files import blaming
from m2a.equaliser.calibration import FILE as CALIBRATION_FILE
from m2a.errors import ModelError
from m2a.models.adapters import WEIGHTS, Adapter, Detector, write_weights
from m2a.models.backends.pytorch import TorchBackend
from m2a.models.backends.vit_savings import blocks_of
from m2a.models.card import Card
from m2a.models.fingerprints import backbone_fingerprint
from m2a.models.hardware import Hardware, has_onednn
from m2a.models.heads import with_negative_class
from m2a.models.loaders.state_dicts import read_state_dict
from m2a.models.networks import architecture_of, create_network
from m2a.models.preprocessing import Preprocessing
from m2a.tasks import TASKS

FORMAT = "m2a-model"
VERSION = 3
RESTORE = "put back the one that came with these weights"
LEAST_COMPILED_WEIGHTS = 1_000_000  # a smaller network isn't worth the seconds that it takes


class _Config(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    architecture: str
    arguments: dict[str, Any]
    task: str
    labels: list[str]
    preprocessing: Preprocessing
    library: Literal["timm", "transformers", "torchvision"] = "timm"
    threshold: float | None = Field(None, ge=0, le=1)


@dataclass
class Checkpoint(Card):
    network: nn.Module
    architecture: str = ""  # its library's name for it
    arguments: dict[str, Any] = field(default_factory=dict)  # for `create_network`
    grey: bool = field(default=False, kw_only=True)  # whether its colour filters were grey ones
    head_for: Callable[[list[str]], nn.Module] | None = None  # a CLIP's, from its classes' names

    def __post_init__(self) -> None:
        self.prepare_with(self.preprocessing)

    @property
    def takes_grey(self) -> bool:
        return self.grey or (isinstance(self.network, Adapter) and self.network.channels == "grey")

    @property
    def head(self) -> nn.Module | None:
        """What it is given are the features."""
        head = architecture_of(self.task).head(self.network)
        if head is None and isinstance(self.network, Adapter) and TASKS[self.task].is_teachable:
            return self.network.last_layer(len(self.labels))
        return head

    def backend(self, hardware: Hardware) -> TorchBackend:
        network, runtime = self.network, hardware.runtime
        parts = network, self.head, self.preprocessing, hardware.device, hardware.precision
        is_needed = runtime == "openvino" or (
            hardware.precision == "int8" and not blocks_of(network)
        )
        can_compile = not (self.preprocessing.keep_aspect or isinstance(network, Detector))
        if is_needed and not can_compile:
            raise ModelError(
                f"{self.name} takes frames of any shape, and openvino and int8 need one; write it "
                "as ONNX with `m2a export`, and give that file"
            )
        if is_needed and runtime == "torch":
            raise ModelError(
                "in torch, int8 is only for Vision Transformers; leave runtime at auto"
            )
        is_large = sum(each.numel() for each in network.parameters()) >= LEAST_COMPILED_WEIGHTS
        is_worth_it = runtime == "auto" and can_compile and is_large and has_onednn(hardware.device)
        if not (is_needed or (is_worth_it and find_spec("openvino"))):
            return TorchBackend(*parts).tune()
        from m2a.models.backends.compiled import CompiledBackend  # OpenVINO is slow to import
        from m2a.models.compiling.choosing import compile_answers

        compile_answers(backend := CompiledBackend(*parts), is_needed)
        return backend

    def add_negative_class(self) -> None:
        """As a hook, so that the weights and their fingerprint stay as they are."""
        network = self.network  # some methods run a plain ViT part by part
        last = network.head if type(network) is VisionTransformer else network
        last.register_forward_hook(lambda head, inputs, log_odds: with_negative_class(log_odds))

    @property
    def backbone_fingerprint(self) -> str:
        return backbone_fingerprint(self.network)

    def prepare_with(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        if isinstance(self.network, Adapter):
            self.network.pad = preprocessing.pad

    def make_head(self, labels: Sequence[str]) -> None:
        if self.head_for:
            self.labels = list(labels)
            self.network.head = self.head_for(self.labels)
            self.head_for = None  # which frees the text encoder

    def read_by_problem_type(self, kind: str | None, task: str | None) -> None:
        """As Transformers' pipeline does. `task` is the user's."""
        if kind == "regression" and not task:
            raise ModelError(
                f"{self.name} has the problem_type regression, so it gives quantities and not "
                "classes; if they are logits after all, give --task classification"
            )
        tasks = ["classification", "multi-label"]
        self.task, self.other_task = tasks[::-1] if kind == "multi_label_classification" else tasks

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
        if isinstance(network := self.network, Detector):
            config |= {"library": network.library, "threshold": self.threshold}
            config["arguments"] = network.describe()
            network.write_weights(folder)
        else:
            write_weights(network, folder)
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        if self.calibration:
            self.calibration.write(folder / CALIBRATION_FILE)

    @classmethod
    def read(
        cls, name: str, folder: Path, config: dict[str, Any], read_detector: Callable[..., Detector]
    ) -> "Checkpoint":
        tensors = read_state_dict(folder / WEIGHTS)
        with blaming(folder / "config.json", RESTORE, ModelError):
            if config["version"] > VERSION:
                raise ModelError(f"{name} is in model format {config['version']}; upgrade m2a")
            given = _Config.model_validate(config)
            if unknown := config["preprocessing"].keys() - vars(given.preprocessing).keys():
                raise ValueError(f"preprocessing has no {min(unknown)!r}")
            if given.task not in TASKS:
                raise ValueError(f"task must be one of {', '.join(TASKS)}")
            layout = given.architecture, given.arguments
            if given.library == "timm":
                network = architecture_of(given.task).build(*layout, len(given.labels))
                network.load_state_dict(tensors)
            else:
                network = read_detector(folder, given.library, *layout)
        return cls(name=name, network=network, **{k: v for k, v in given if k != "library"})

    def rename_classes(self, labels: list[str]) -> None:
        background = self.network.background if isinstance(self.network, Detector) else ()
        if len(background) + len(labels) == len(self.labels):
            labels = [*background, *labels]
        super().rename_classes(labels)

    def resize(self, size: tuple[int, int]) -> None:
        """Take images of another size. A ViT's position embedding is resampled to match."""
        if size == self.preprocessing.size:
            return
        super().resize(size)
        backbone = getattr(self.network, "backbone", self.network)
        if "img_size" in self.arguments and isinstance(self.network, Detector):
            raise ModelError(f"{self.name} detects at one size only; fine-tune it at the new one")
        if isinstance(self.network, Adapter) or not hasattr(backbone, "patch_embed"):
            return
        if hasattr(self.network, "backbone"):
            raise ModelError(f"{self.name} segments at one size only; fine-tune it at the new one")
        self.arguments = self.arguments | {"img_size": list(size)}
        network = create_network(self.architecture, self.arguments, len(self.labels))
        network.load_state_dict(checkpoint_filter_fn(self.network.state_dict(), network))  # type: ignore[arg-type]
        self.network = network
