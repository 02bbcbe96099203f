"""What is measured against: PyTorch as anyone would write it, and our runtime without a stream."""

import torch
from torch import Tensor

from evaluation.speed.subject import Subject
from m2a.adapt.masks import Masker
from m2a.frames import Frames
from m2a.models.backends.norm_layers import early_norms, find_norms
from m2a.models.hardware import choose_device, float_precision
from m2a.models.passes import Shown, output_on_host, run_sync
from m2a.settings import Settings
from m2a.tasks.losses import consistency_loss, entropy_loss


class Plain:
    """timm's own network under autocast, with fused attention and frozen weights."""

    def __init__(self, subject: Subject) -> None:
        checkpoint = subject.checkpoint()
        self.device = choose_device(subject.device)
        self.bf16 = float_precision(self.device, subject.precision) == "bf16"
        self.preprocessing = checkpoint.preprocessing
        self.network = checkpoint.network.eval().requires_grad_(False).to(self.device)
        layers = find_norms(self.network)
        self.trained = [
            p.requires_grad_()
            for name in early_norms(self.network)
            for p in layers[name].parameters()
        ]
        self.optimizer = torch.optim.Adam(self.trained, Settings().learning_rate)
        self.masker = Masker(Settings(), torch.Generator().manual_seed(0))

    @torch.inference_mode()
    def infer(self, frames: Tensor) -> Tensor:
        return self._logits(self.preprocessing.normalise(frames.to(self.device))).cpu()

    def step(self, frames: Tensor) -> Tensor:
        """The unmasked view's logits are the answer, so it costs no pass of its own."""
        for layer in find_norms(self.network).values():
            layer.train()  # BatchNorm takes each view's own statistics
        images = self.preprocessing.normalise(frames.to(self.device))
        views = [self._logits(view) for view in self.masker.views(images)]
        self.optimizer.zero_grad()
        (consistency_loss(views) + entropy_loss(views)).backward()
        self.optimizer.step()
        return views[0].detach().cpu()

    def _logits(self, images: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            logits: Tensor = self.network(images)
        return logits.float()


class Ours:
    """The frozen model on our runtime."""

    def __init__(self, subject: Subject) -> None:
        self.model = subject.load()
        self.preprocessing = self.model.preprocessing

    def infer(self, frames: Tensor) -> Tensor:
        shown = Shown(Frames.of(frames), self.model.source)
        return run_sync(self.model, output_on_host(self.model, shown)).logits
