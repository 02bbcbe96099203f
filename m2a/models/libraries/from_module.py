"""A network that a Python caller has built. It is copied, so the caller's stays as it is."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.adapters import Adapter, takes_grey
from m2a.models.checkpoint import Checkpoint
from m2a.models.heads import kind_of, last_operations, probes
from m2a.models.libraries import from_timm, from_torchvision, from_transformers

TASK_BY_RANK = {2: "classification", 4: "segmentation"}


def read(module: nn.Module, size: tuple[int, int] | None, task: str | None) -> Checkpoint:
    module = getattr(module, "_orig_mod", module)  # under `torch.compile`
    module = module.module if isinstance(module, nn.DataParallel) else module
    inner: Any = deepcopy(module).float().cpu().eval()
    name = type(module).__name__
    if hasattr(inner, "save_pretrained") and hasattr(inner, "config"):
        return from_transformers.of_network(name, inner, inner.name_or_path, task)
    checkpoint = from_torchvision.of_network(name, inner)
    if (card := getattr(inner, "pretrained_cfg", {})).get("crop_pct"):
        own = from_timm.preprocessing_of(inner, card)
        checkpoint = replace(checkpoint, preprocessing=own, guessed=None)
    network = checkpoint.network
    if isinstance(network, from_torchvision.TorchvisionDetector):
        from_timm.name_classes(checkpoint, {}, network.classes)
        return checkpoint

    assert isinstance(network, Adapter)
    network.channels = "grey" if takes_grey(inner) else "rgb"
    output = _probe(name, network, size or checkpoint.preprocessing.size)
    operations = last_operations(output.grad_fn, _name_of, _inputs_of)
    network.scores = kind_of(output.detach(), operations)
    same_classes = card.get("num_classes") == output.shape[1]
    from_timm.name_classes(checkpoint, card if same_classes else {}, output.shape[1])
    checkpoint.task = TASK_BY_RANK[output.ndim]
    if checkpoint.task == "classification":
        checkpoint.read_as(network.scores)
    if task and task not in (*TASK_BY_RANK.values(), "multi-label"):  # the module is made for it
        checkpoint.task = task
    return checkpoint


def _probe(name: str, network: Adapter, size: tuple[int, int]) -> Tensor:
    """Its output, with the operations that led to it."""
    network.requires_grad_(False)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            output = network(probes(size).requires_grad_().clone())
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        raise ModelError(
            f"{name} can't take {size[1]} × {size[0]} images; pass size: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim not in TASK_BY_RANK:
        raise ModelError(
            f"{name} must return one tensor of scores, (frames, classes) or (frames, classes, "
            "height, width); wrap it in a module that does"
        )
    return output


def _name_of(operation: Any) -> str:
    return type(operation).__name__


def _inputs_of(operation: Any) -> list[Any]:
    return [earlier for earlier, _ in getattr(operation, "next_functions", ())]
