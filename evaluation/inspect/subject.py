"""What is inspected: a model before and after adapting, and corrupted frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from evaluation.corruptions import CLEAN
from evaluation.footage import Frame
from m2a.frames import Frames
from m2a.media import read_image
from m2a.models.backends.pytorch import TorchBackend
from m2a.models.model import Model
from m2a.models.passes import Shown, infer, run_sync
from m2a.state.stream import State, for_adapted

Side = Literal["frozen", "adapted"]


@dataclass(frozen=True)
class Subject:
    model: Model
    state: State
    domains: Mapping[str, Sequence[Frame]]  # the same images under each corruption, and clean

    @property
    def corruptions(self) -> list[str]:
        return [name for name in self.domains if name != CLEAN]

    @property
    def sides(self) -> list[Side]:
        adapted = self.state.step or self.state.equaliser.has_repair
        return ["frozen", "adapted"] if adapted else ["frozen"]

    @property
    def truths(self) -> Tensor:
        return torch.tensor([frame.truth for frame in self.domains[CLEAN]])

    def frames(self, corruption: str, places: Sequence[int] | None = None) -> Tensor:
        found = self.domains[corruption]
        chosen = found if places is None else [found[place] for place in places]
        images = (read_image(frame.read()) for frame in chosen)
        return torch.stack([self.model.preprocessing.frame(image, crop=False) for image in images])

    def answers(self, side: Side, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The probabilities, and the features that the head reads, or else the logits."""
        work = infer(self.model, self._shown(side, frames), features=True)
        output = run_sync(self.model, work).cpu()
        features = output.logits if output.features is None else output.features
        return self.model.task.probabilities(output.logits), features.flatten(1)

    def activation_map(self, side: Side, frame: Tensor) -> Tensor:
        """Grad-CAM (Selvaraju et al., 2017) of the answered class, from 0 to 1."""
        shown, backend = self._shown(side, frame[None]), self.model.backend
        assert isinstance(backend, TorchBackend)
        images = backend.normalise(shown.frames.pixels)
        seen: list[Tensor] = []
        network: Any
        with (
            backend.using(shown.weights) as (network, _),
            _last_spatial(network).register_forward_hook(lambda *call: seen.append(call[-1])),
        ):
            best = network(images.requires_grad_()).max()
        maps, slopes = seen[0], torch.autograd.grad(best, seen[0])[0]
        if maps.ndim == 3:
            grid = network.patch_embed.grid_size
            maps, slopes = (
                tokens[:, network.num_prefix_tokens :].mT.unflatten(2, grid)
                for tokens in (maps, slopes)
            )
        heat = (slopes.mean((2, 3), keepdim=True) * maps).sum(1, keepdim=True).relu()
        heat = F.interpolate(heat.detach().float().cpu(), frame.shape[1:], mode="bilinear")[0, 0]
        return heat / heat.max().clamp(min=torch.finfo().tiny)

    def _shown(self, side: Side, frames: Tensor) -> Shown:
        if side == "frozen":
            return Shown(Frames.of(frames), self.model.source)
        equaliser = self.state.equaliser.follow(frames, "many")  # as if they came next
        return for_adapted(replace(self.state, equaliser=equaliser), Frames.of(frames), 0)


def _last_spatial(network: Any) -> nn.Module:
    """After a ViT's last attention, only the class token bears on the answer."""
    if isinstance(network, VisionTransformer):
        last = network.blocks[-1]
        return getattr(last, "block", last).get_submodule("norm1")
    layer: nn.Module = network.get_submodule(network.feature_info[-1]["module"])
    return layer
