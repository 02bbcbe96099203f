"""The frozen model. One instance serves every stream."""

import hashlib

import torch
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import PRECISIONS, choose_device, choose_precision
from m2a.models.norms import Norms, Weights
from m2a.models.vit import choose_attention, skip_unread_tokens
from m2a.tasks import TASKS

# Pixels in one pass. The CPU's figure keeps activations near its caches; a GPU needs filling.
PASS_PIXELS = {"cpu": 6 * 224 * 224, "mps": 24 * 224 * 224, "cuda": 96 * 224 * 224}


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
        with (
            self.norms.handed(weights) as statistics,
            torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"),
        ):
            # oneDNN and cuDNN both convolve fastest in this layout.
            logits = self.network(images.contiguous(memory_format=torch.channels_last))
        return logits.float(), torch.cat([self.norms.source[:0], *statistics])


def _fingerprint(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]
