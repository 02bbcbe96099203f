"""Finding a network's norm layers, and telling the early ones from the late."""

import math
from typing import Any

from torch import Tensor, nn

from m2a.models.adapters import Adapter

STACKS = (nn.Sequential, nn.ModuleList)


def find_norms(network: nn.Module) -> dict[str, Any]:
    """A timm network's other kinds join only if it has none of the usual three.

    Its released snapshots hold the values of just those.
    """
    usual = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.LayerNorm | nn.GroupNorm | nn.BatchNorm2d)
        and layer.weight is not None
        and layer.bias is not None
    }
    if usual and not isinstance(network, Adapter):
        return usual
    return {name: layer for name, layer in network.named_modules() if _is_norm(layer)}


def _is_norm(layer: nn.Module) -> bool:
    """Libraries write their own, such as frozen BatchNorm, with no base class to know them by."""
    named = any("Norm" in kind.__name__ for kind in type(layer).__mro__)
    weight = getattr(layer, "weight", None)
    return named and isinstance(weight, Tensor) and not isinstance(layer, nn.Linear | nn.Conv2d)


def early_norms(network: nn.Module) -> list[str]:
    """The norm layers before a ViT's last quarter, or before another network's last stage.

    If the network doesn't tell where that is, they are the first three quarters of its norm layers.
    """
    if isinstance(network, Adapter):
        return _early_in_any_layout(network)
    prefix = "backbone." if hasattr(network, "backbone") else ""
    backbone, norms = network.get_submodule(prefix.rstrip(".")), list(find_norms(network))
    modules = [name for name, _ in backbone.named_modules(prefix=prefix.rstrip("."))]

    if first_late := _first_late_module(backbone):
        late = [f"{prefix}norm", f"{prefix}fc_norm"]  # with too few blocks to leave one out
        if prefix + first_late in modules:
            late = modules[modules.index(prefix + first_late) :]
        if (early := [name for name in norms if name not in late]) != norms:
            return early
    stage = f"{prefix}{_last_early_stage(backbone)}."
    if inside := [index for index, name in enumerate(modules) if f"{name}.".startswith(stage)]:
        early = [name for name in norms if name in modules[: inside[-1] + 1]]
        if early and early != norms:
            return early
    return norms[: max(1, len(norms) * 3 // 4)]


def _early_in_any_layout(network: nn.Module) -> list[str]:
    """The backbone may lie at any depth, and whatever comes after it is late."""
    norms, modules = list(find_norms(network)), dict(network.named_modules())
    for name, module in modules.items():
        if "layer4" in module._modules or isinstance(module._modules.get("stages"), STACKS):
            order = list(modules)
            before = set(order[: order.index(f"{name}.{_first_late_module(module)}")])
            if early := [norm for norm in norms if norm in before]:
                return early
    return norms[: max(1, len(norms) * 3 // 4)]


def _first_late_module(backbone: Any) -> str | None:
    """For the layouts of the paper's ResNets, ConvNeXts and ViTs."""
    if "layer4" in backbone._modules:
        return "layer4"
    if "stages" in backbone._modules:
        return f"stages.{list(backbone.stages._modules)[-1]}"
    if "blocks" in backbone._modules:
        return f"blocks.{math.ceil(len(backbone.blocks._modules) * 3 / 4)}"
    return None


def _last_early_stage(backbone: Any) -> str | None:
    """From timm's list of stages: the last one that is above the final resolution."""
    stages = list(getattr(backbone, "feature_info", ()))
    earlier = [s["module"] for s in stages if s["reduction"] < stages[-1]["reduction"]]
    return earlier[-1] if earlier else None
