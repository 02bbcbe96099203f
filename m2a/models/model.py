"""The frozen model. One instance serves every stream."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property

import torch
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import PRECISIONS, choose_device, choose_precision
from m2a.models.norms import Norms, Weights, find_norms
from m2a.models.vit import choose_attention, skip_unread_tokens
from m2a.tasks import TASKS

# Pixels in one pass. The CPU's figure keeps activations near its caches; a GPU needs filling.
PASS_PIXELS = {"cpu": 6 * 224 * 224, "mps": 24 * 224 * 224, "cuda": 96 * 224 * 224}

# A method's own way through the network, from views to their logits.
Route = Callable[[nn.Module, Sequence[Tensor]], Sequence[Tensor]]


class Model:
    """A network that is never written to. It takes over the checkpoint's network."""

    def __init__(
        self, checkpoint: Checkpoint, device: str = "auto", precision: str = "auto"
    ) -> None:
        self.name = checkpoint.name
        self.task = TASKS[checkpoint.task]
        self.labels = checkpoint.labels
        self.preprocessing = checkpoint.preprocessing
        self.fingerprint = _fingerprint(checkpoint.network)
        self.device = choose_device(device)
        self.precision = choose_precision(self.device, precision)

        self.network = checkpoint.network.eval().requires_grad_(False).to(self.device)
        self.norms = Norms(self.network)
        self.source = Weights(self.norms.source, self.norms.source_statistics)
        self.has_batch_norm = len(self.norms.source_statistics) > 0
        embeddings = (m for m in self.network.modules() if type(m).__name__ == "PatchEmbed")
        self.token_size: int = getattr(next(embeddings, None), "patch_size", (16,))[0]
        height, width = self.preprocessing.size
        self.pass_rows = max(1, PASS_PIXELS.get(self.device.type, 0) // max(height * width, 112**2))

        choose_attention(self.network, self.device, self.precision)
        skip_unread_tokens(self.network)
        for module in self.network.modules():
            if isinstance(module, nn.Linear | nn.Conv2d):  # else autocast converts at every pass
                module.to(PRECISIONS[self.precision])
        blank = torch.zeros(1, 3, height, width, dtype=torch.uint8)
        try:
            self.logits_shape = self(self.normalise(blank), self.source).shape[1:]
        except (RuntimeError, AssertionError) as error:
            raise ModelError(
                f"{self.name} can't take {width} × {height} images: {error}"
            ) from error

    def normalise(self, frames: Tensor) -> Tensor:
        if self.device.type == "cuda":
            frames = frames.pin_memory()
        return self.preprocessing.normalise(frames.to(self.device, non_blocking=True))

    def __call__(self, images: Tensor, weights: Weights) -> Tensor:
        """The fp32 logits of normalised images."""
        return self.measure(images, weights)[0]

    def measure(self, images: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
        """The logits, and the BatchNorm statistics that produced them."""
        with self.using(weights) as (network, statistics):
            # oneDNN and cuDNN both convolve fastest in this layout.
            logits = network(images.contiguous(memory_format=torch.channels_last))
        return logits.float(), torch.cat([self.norms.source[:0], *statistics])

    @contextmanager
    def using(self, weights: Weights) -> Iterator[tuple[nn.Module, tuple[Tensor, ...]]]:
        """A network that has these weights inside the block, and its BatchNorm statistics."""
        with (
            self.norms.handed(weights) as statistics,
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"),
        ):
            yield (
                self._twin(weights.values) if self.is_whole(weights.values) else self.network,
                statistics,
            )

    def is_whole(self, values: Tensor) -> bool:
        """Whether they go on past the norms', with all other weights."""
        return values.shape[-1] > len(self.norms.source)

    @cached_property
    def whole_source(self) -> Tensor:
        others = _other_weights(self.network)
        return torch.cat([self.norms.source, *(weight.float().flatten() for weight in others)])

    def source_like(self, values: Tensor) -> Tensor:
        """The source's values in the same places."""
        return self.whole_source if self.is_whole(values) else self.norms.source[: len(values)]

    def write(self, weights: Weights, network: nn.Module) -> None:
        """Fold weights into an ordinary copy of the network."""
        self.norms.write(weights, network)
        if self.is_whole(weights.values):
            for weight, part in self._beside_others(weights.values, network):
                weight.data.copy_(part)

    def _beside_others(self, values: Tensor, network: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
        """Each of the network's other weights, with a whole vector's values for it."""
        others = _other_weights(network)
        parts = values[len(self.norms.source) :].split([weight.numel() for weight in others])
        return ((w, part.view(w.shape)) for w, part in zip(others, parts, strict=True))

    def _twin(self, values: Tensor) -> nn.Module:
        """A copy of the modules around other tensors, so that the shared ones stay as they are."""
        stand_ins = {
            id(tensor): tensor for tensor in self.network.state_dict(keep_vars=True).values()
        }
        stand_ins |= {id(w): part for w, part in self._beside_others(values, self.network)}
        return deepcopy(self.network, stand_ins)


def _other_weights(network: nn.Module) -> list[nn.Parameter]:
    """All but the norm layers', in an order that swapping layers for ours doesn't change."""
    of_norms = {id(p) for layer in find_norms(network).values() for p in layer.parameters()}
    return [p for p in network.parameters() if id(p) not in of_norms]


def _fingerprint(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]
