"""Hashes of a network's weights, by which a snapshot names the model that it fits."""

import hashlib
from collections.abc import Iterable

from torch import Tensor, nn

from m2a.models.adapters import Adapter


def fingerprint(network: nn.Module, without: tuple[str, ...] = ()) -> str:
    tensors = {name: t for name, t in network.state_dict().items() if not name.startswith(without)}
    if isinstance(network, Adapter):  # since a library's releases rename its tensors
        return by_content(tensors.values())
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(_bytes(tensor))
    return digest.hexdigest()[:32]


def backbone_fingerprint(network: nn.Module) -> str:
    """Of the weights that make a ViT's features, which a new head leaves as they are."""
    return fingerprint(network, without=("head.",))


def by_content(tensors: Iterable[Tensor]) -> str:
    parts = sorted(hashlib.sha256(_bytes(tensor)).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().numpy().data
