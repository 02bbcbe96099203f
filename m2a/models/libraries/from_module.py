"""A network that a Python caller has built. It is copied, so the caller's stays as it is."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.libraries import from_timm, from_torchvision, from_transformers

TASK_BY_RANK = {2: "classification", 4: "segmentation"}


def read(module: nn.Module, size: tuple[int, int] | None, task: str | None) -> Checkpoint:
    module = getattr(module, "_orig_mod", module)  # under `torch.compile`
    module = module.module if isinstance(module, nn.DataParallel) else module
    inner: Any = deepcopy(module).float().cpu().eval()
    name = type(module).__name__
    if hasattr(inner, "save_pretrained") and hasattr(inner, "config"):
        return from_transformers.of_network(name, inner, inner.name_or_path)
    checkpoint = from_torchvision.of_network(name, inner)
    if getattr(inner, "pretrained_cfg", {}).get("crop_pct"):
        own = from_timm.preprocessing_of(inner, inner.pretrained_cfg)
        checkpoint = replace(checkpoint, preprocessing=own, guessed=None)
    if isinstance(checkpoint.network, from_torchvision.TorchvisionDetector):
        return replace(checkpoint, labels=from_timm.labels_of({}, checkpoint.network.classes))

    height, width = size or checkpoint.preprocessing.size
    try:
        with torch.no_grad():
            output = checkpoint.network(torch.zeros(1, 3, height, width))
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ModelError(
            f"{name} can't take {width} × {height} images; pass size: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim not in TASK_BY_RANK:
        raise ModelError(
            f"{name} must return one tensor of logits, (frames, classes) or (frames, classes, "
            "height, width); wrap it in a module that does"
        )
    labels = from_timm.labels_of({}, output.shape[1])
    return replace(checkpoint, task=task or TASK_BY_RANK[output.ndim], labels=labels)
