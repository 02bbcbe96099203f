"""A stand-in for a GPU, which computes on the CPU but keeps a GPU's rules."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

SIMULATED = "cpu:0"  # the host's own tensors have no index

TO_PYTHON = {"item", "tolist", "equal", "allclose", "__bool__", "__int__", "__float__", "__index__"}
SHAPED_BY_VALUES = {"nonzero", "unique", "unique_consecutive", "bincount", "masked_select"}
HOST_ONLY = {"numpy", "__array__"}
TAKE_BOTH = {"copy_", "view_as", "expand_as", "__set__", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}


class SimulatedDevice(TorchFunctionMode):
    """Inside it, tensors on `SIMULATED` don't mix with the host's, and `reads` lists each wait."""

    def __init__(self):
        super().__init__()
        self.reads = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        tensors = _plain_tensors((args, kwargs))
        on_device = any(map(is_on_device, tensors))
        if name == "__get__" and func.__self__.__name__ == "device" and on_device:
            return torch.device(SIMULATED)
        if name in ("to", "cpu"):
            return self._moved(func, name, args, kwargs)
        if name in INDEXING:
            self._check_indexing(*args)
        elif on_device:
            self._check(name, tensors)
        result = func(*args, **kwargs)
        if device := kwargs.get("device"):
            on_device = str(device) == SIMULATED
        if on_device and name not in ("copy_", "__set__"):
            for each in _plain_tensors(result):
                each.untyped_storage().is_simulated = True
        return result

    def _moved(self, func, name, args, kwargs):
        was = is_on_device(args[0])
        wanted = was and name == "to"
        for each in (*args[1:], kwargs.get("device")):
            if isinstance(each, str | torch.device | Tensor):
                wanted = is_on_device(each) if isinstance(each, Tensor) else str(each) == SIMULATED
        result = func(*args, **kwargs)
        result = result if was == wanted else result.clone()
        result.untyped_storage().is_simulated = wanted
        if was and not wanted:
            self.reads.append(name)
        return result

    def _check(self, name, tensors):
        if name in HOST_ONLY:
            raise TypeError(f"{name} needs a tensor on the host")
        if name not in TAKE_BOTH and any(each.ndim and not is_on_device(each) for each in tensors):
            raise RuntimeError(f"{name} was given tensors on both the host and the device")
        if name in TO_PYTHON | SHAPED_BY_VALUES:
            self.reads.append(name)

    def _check_indexing(self, indexed, index, *value):
        indices = list(filter(is_on_device, _plain_tensors(index)))
        if indices and not is_on_device(indexed):
            raise RuntimeError("a tensor on the host was indexed by one on the device")
        if any(each.dtype == torch.bool for each in indices):
            self.reads.append("a mask as an index")


def is_on_device(tensor):
    return getattr(tensor.untyped_storage(), "is_simulated", False)


def _plain_tensors(values):
    """oneDNN's packed weights have no storage, and count as being anywhere."""
    return [each for each in tree_leaves(values) if isinstance(each, Tensor) and not each.is_mkldnn]
