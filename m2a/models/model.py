"""The frozen model. One instance serves every stream."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.adapters import Adapter, Detector
from m2a.models.calibration import of_photographs
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import (
    PRECISIONS,
    choose_device,
    choose_precision,
    copies_without_blocking,
    float_precision,
    has_onednn,
    image_layout,
    in_bf16,
    to_host,
)
from m2a.models.norms import FunctionalNorm, Norms
from m2a.models.parameters import ALL_GROUPS, OTHER_WEIGHTS, ParameterGroups, Parameters, Weights
from m2a.models.vit import choose_attention, skip_unread_tokens, speed_up_products
from m2a.tasks import TASKS

# Pixels in one pass. The CPU's figure keeps activations near its caches; a GPU needs filling.
PASS_PIXELS = {"cpu": 6 * 224 * 224, "mps": 24 * 224 * 224, "cuda": 96 * 224 * 224}

_running = threading.local()  # holds what the head is given in this thread's pass


@dataclass(frozen=True)
class Output:
    logits: Tensor  # fp32; the model's task says what they mean
    features: Tensor | None = None  # what the network's head was given

    def cpu(self) -> "Output":
        if self.features is None:
            return Output(self.logits.cpu())
        return Output(*to_host(self.logits, self.features))


class Model:
    """A network that is never written to. It takes over the checkpoint's network."""

    def __init__(
        self, checkpoint: Checkpoint, device: str = "auto", precision: str = "auto"
    ) -> None:
        self.name = checkpoint.name
        self.task = TASKS[checkpoint.task]
        self.labels = checkpoint.labels
        self.preprocessing = checkpoint.preprocessing
        own = checkpoint.threshold
        self.threshold = self.task.default_threshold if own is None else own
        self.calibrated = checkpoint.calibration is not None
        self.calibration = checkpoint.calibration or of_photographs()
        self.repairs = checkpoint.repairs
        self.fingerprint = _fingerprint(checkpoint.network)
        # Those that snapshots of this model may have.
        self.fingerprints = {self.fingerprint}
        if checkpoint.former_weights:
            self.fingerprints.add(_by_content(checkpoint.former_weights))
        found = self.calibration.features
        fits = found and found.fingerprint == backbone_fingerprint(checkpoint.network)
        self.source_features = found if fits else None
        self.device = choose_device(device)
        self.precision = choose_precision(self.device, precision)
        if not any(True for _ in checkpoint.network.parameters()):  # ONNX computes as it was saved
            self.precision = "fp32"

        self.network = checkpoint.network.eval().requires_grad_(False).to(self.device)
        self.norms = Norms(self.network)
        self.learns = bool(self.norms.names)
        self.source = Weights(self.norms.groups, self.norms.source_statistics)
        self.has_batch_norm = len(self.norms.source_statistics) > 0
        # Another library's network may put something other than frames first in its tensors.
        self.merges_streams = self.norms.all_plain and not isinstance(self.network, Adapter)
        embeddings = (m for m in self.network.modules() if type(m).__name__ == "PatchEmbed")
        patch = getattr(next(embeddings, None), "patch_size", 16)
        self.token_size: int = patch if isinstance(patch, int) else patch[0]
        height, width = self.preprocessing.size
        self.pass_rows = max(1, PASS_PIXELS.get(self.device.type, 0) // max(height * width, 112**2))
        self._groups: dict[object, ParameterGroups] = {}

        if (head := self.task.head(self.network)) is not None:
            head.register_forward_pre_hook(_record_head_input)
        floats = float_precision(self.device, self.precision)
        choose_attention(self.network, self.device, floats)
        skip_unread_tokens(self.network)
        self._autocasts = floats == "bf16" and not isinstance(self.network, Detector)
        if floats == "bf16":
            _lower_precision(self.network, self.device)
        if self.precision == "int8" and not speed_up_products(self.network, int8=True):
            raise ModelError(
                f"int8 is for Vision Transformers, and {self.name} isn't one; try auto"
            )
        if self.precision == "fp32" and has_onednn(self.device):
            speed_up_products(self.network, int8=False)
        blank = torch.zeros(1, 3, height, width, dtype=torch.uint8)
        try:
            self.logits_shape = self(self.normalise(blank), self.source).shape[1:]
        except (RuntimeError, AssertionError, ValueError) as error:
            raise ModelError(
                f"{self.name} can't take {width} × {height} images: {error}"
            ) from error
        except (TypeError, AttributeError) as error:
            raise ModelError(f"{self.name} has a wrong value in its config: {error}") from error

    def normalise(
        self, frames: Tensor, aspect: float | None = None, enlargement: float = 1.0
    ) -> Tensor:
        if copies_without_blocking(self.device):
            frames = frames.pin_memory().to(self.device, non_blocking=True)
        return self.preprocessing.normalise(frames.to(self.device), aspect, enlargement)

    def __call__(self, images: Tensor, weights: Weights) -> Tensor:
        """The logits of normalised images."""
        return self.forward(images, weights)[0].logits

    def forward(self, images: Tensor, weights: Weights) -> tuple[Output, Tensor]:
        """One pass, as a pure function. It also returns the BatchNorm statistics that it used."""
        images = images.contiguous(memory_format=image_layout(self.device))
        seen: list[Tensor] = []
        paused, _running.head_inputs = getattr(_running, "head_inputs", None), seen
        try:
            with self.using(weights) as (network, statistics):
                own = weights.forward
                logits = own(network, images, weights.parameters) if own else network(images)
        finally:
            _running.head_inputs = paused
        output = Output(logits.float(), seen[0].detach() if seen else None)
        return output, torch.cat([self.norms.source[:0], *statistics])

    @contextmanager
    def using(self, weights: Weights) -> Iterator[tuple[nn.Module, tuple[Tensor, ...]]]:
        """A network that has these weights inside the block, and its BatchNorm statistics."""
        others = weights.parameters.get(OTHER_WEIGHTS)
        with (
            self.norms.bind(weights) as statistics,
            torch.autocast(self.device.type, torch.bfloat16, enabled=self._autocasts),
        ):
            yield self.network if others is None else self._network_with(others), statistics

    def parameter_groups(
        self, *names: str, added: "Callable[[Model], Parameters] | None" = None
    ) -> ParameterGroups:
        """Some of the model's groups, and a method's own. Streams share it, as it may be large."""
        if (key := (names, added)) not in self._groups:
            groups = dict(self.norms.groups)
            if OTHER_WEIGHTS in names:
                others = _other_weights(self.network, self.norms)
                groups[OTHER_WEIGHTS] = torch.cat([weight.float().flatten() for weight in others])
            own = {name: t.to(self.device) for name, t in added(self).items()} if added else {}
            self._groups[key] = ParameterGroups.of({name: groups[name] for name in names} | own)
        return self._groups[key]

    def write(self, weights: Weights, network: nn.Module) -> None:
        """Fold weights into an ordinary copy of the network."""
        self.norms.write(weights, network)
        if OTHER_WEIGHTS in weights.parameters:
            others = weights.parameters[OTHER_WEIGHTS]
            for weight, values in _pair_other_weights(network, self.norms, others):
                weight.data.copy_(values)

    def _network_with(self, others: Tensor) -> nn.Module:
        """A copy of the modules around other tensors, so that the shared ones stay as they are."""
        stand_ins = {id(t): t for t in self.network.state_dict(keep_vars=True).values()}
        pairs = _pair_other_weights(self.network, self.norms, others)
        stand_ins |= {id(weight): values for weight, values in pairs}
        # A module has a dozen empty tables of hooks, which `deepcopy` takes long over.
        tables = (part for module in self.network.modules() for part in vars(module).values())
        empty = {id(t): type(t)() for t in tables if type(t) in (OrderedDict, set) and not t}
        return deepcopy(self.network, empty | stand_ins)

    # The first release offered these, and its users' programs may call them.

    def measure(self, images: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        output, statistics = self.forward(images, weights)
        return output.logits, statistics

    @property
    def whole_source(self) -> Tensor:
        return self.parameter_groups(*ALL_GROUPS).source

    def is_whole(self, values: Tensor) -> bool:
        return values.shape[-1] > len(self.norms.source)

    def source_like(self, values: Tensor) -> Tensor:
        return self.whole_source if self.is_whole(values) else self.norms.source[: len(values)]


def _lower_precision(network: nn.Module, device: torch.device) -> None:
    """A detector places its boxes in fp32, since bf16 has only 256 steps across half a frame."""
    parts = network.feature_extractors if isinstance(network, Detector) else [network]
    for part in parts:
        if part is not network:
            part.forward = partial(in_bf16, device, part.forward)
        for module in part.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):  # else autocast converts at every pass
                for weight in module.parameters(recurse=False):
                    weight.data = weight.data.to(PRECISIONS["bf16"])


def _record_head_input(head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if (seen := getattr(_running, "head_inputs", None)) is not None:
        seen.append(inputs[0])


def _pair_other_weights(
    network: nn.Module, norms: Norms, group: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Each of the network's other weights, with the group's values for it."""
    others = _other_weights(network, norms)
    parts = group.split([weight.numel() for weight in others])
    return [(weight, part.view(weight.shape)) for weight, part in zip(others, parts, strict=True)]


def _other_weights(network: nn.Module, norms: Norms) -> list[nn.Parameter]:
    """All but the norm layers', in an order that swapping layers for ours doesn't change."""
    of_norms = {
        id(weight)
        for name, layer in network.named_modules()
        if isinstance(layer, FunctionalNorm) or name in norms.names
        for weight in layer.parameters()
    }
    return [p for p in network.parameters() if id(p) not in of_norms]


def backbone_fingerprint(network: nn.Module) -> str:
    """Of the weights that make a ViT's features, which a new head leaves as they are."""
    return _fingerprint(network, without=("head.",))


def _fingerprint(network: nn.Module, without: tuple[str, ...] = ()) -> str:
    tensors = {name: t for name, t in network.state_dict().items() if not name.startswith(without)}
    if isinstance(network, Adapter):  # since a library's releases rename its tensors
        return _by_content(tensors.values())
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(_bytes(tensor))
    return digest.hexdigest()[:32]


def _by_content(tensors: Iterable[Tensor]) -> str:
    parts = sorted(hashlib.sha256(_bytes(tensor)).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().numpy().data
