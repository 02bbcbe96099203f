"""A network's weights besides its norm layers', for a method that trains them all."""

from collections import OrderedDict
from copy import deepcopy

from torch import Tensor, nn

from m2a.models.backends.norms import FunctionalNorm, Norms


def other_weights(network: nn.Module, norms: Norms) -> list[nn.Parameter]:
    """In an order that swapping norm layers for ours doesn't change."""
    of_norms = {
        id(weight)
        for name, layer in network.named_modules()
        if isinstance(layer, FunctionalNorm) or name in norms.names
        for weight in layer.parameters()
    }
    return [p for p in network.parameters() if id(p) not in of_norms]


def paired(network: nn.Module, norms: Norms, group: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each of those weights, with the group's values for it."""
    others = other_weights(network, norms)
    parts = group.split([weight.numel() for weight in others])
    return [(weight, part.view(weight.shape)) for weight, part in zip(others, parts, strict=True)]


def network_with(network: nn.Module, norms: Norms, group: Tensor) -> nn.Module:
    """A copy of the modules around other tensors, so that the shared ones stay as they are."""
    stand_ins = {id(t): t for t in network.state_dict(keep_vars=True).values()}
    stand_ins |= {id(weight): values for weight, values in paired(network, norms, group)}
    # A module has a dozen empty tables of hooks, which `deepcopy` takes long over.
    tables = (part for module in network.modules() for part in vars(module).values())
    empty = {id(t): type(t)() for t in tables if type(t) in (OrderedDict, set) and not t}
    return deepcopy(network, empty | stand_ins)
