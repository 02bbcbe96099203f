"""A network that a Python caller has built. It is copied, so the caller's stays as it is."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from m2a.errors import ModelError
from m2a.models.adapters import Adapter, takes_grey
from m2a.models.checkpoint import Checkpoint
from m2a.models.heads import Scores, is_linear, kind_of, probes
from m2a.models.loaders import from_timm, from_torchvision, from_transformers

TASK_BY_RANK = {2: "classification", 4: "segmentation"}


@torch.no_grad()
def read(module: nn.Module, size: tuple[int, int] | None, task: str | None) -> Checkpoint:
    module = getattr(module, "_orig_mod", module)  # under `torch.compile`
    module = module.module if isinstance(module, nn.DataParallel) else module
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("a TorchScript module can't learn; pass the module that it was made from")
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
    output, network.scores = _probe(name, network, size or checkpoint.preprocessing.size)
    same_classes = card.get("num_classes") == output.shape[1]
    from_timm.name_classes(checkpoint, card if same_classes else {}, output.shape[1])
    checkpoint.task = TASK_BY_RANK[output.ndim]
    if checkpoint.task == "classification":
        checkpoint.read_as(network.scores)
    if task and task not in (*TASK_BY_RANK.values(), "multi-label"):  # the module is made for it
        checkpoint.task = task
    return checkpoint


class _LastOperations(TorchDispatchMode):
    """Notes the operations that run after the last weights."""

    names: frozenset[str] = frozenset()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__
        self.names = frozenset() if is_linear(name) else self.names | {name}
        return func(*args, **kwargs or {})


def _probe(name: str, network: Adapter, size: tuple[int, int]) -> tuple[Tensor, Scores]:
    """An output, and its kind. A module that refuses colours is tried with grey."""
    first, *others = probes(size).split(1)
    try:
        with _LastOperations() as last:  # type: ignore[no-untyped-call]
            output = network(first)
    except (RuntimeError, AssertionError, TypeError, ValueError) as error:
        if network.channels == "rgb" and takes_grey(network):
            network.channels = "grey"
            return _probe(name, network, size)
        raise ModelError(
            f"{name} can't take {size[1]} × {size[0]} images; pass size: {error}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim not in TASK_BY_RANK:
        raise ModelError(
            f"{name} must return one tensor of scores, (frames, classes) or (frames, classes, "
            "height, width); wrap it in a module that does"
        )
    if kind_of(output, last.names) != "logits":
        output = torch.cat([output, *map(network, others)])
    return output, kind_of(output, last.names)
