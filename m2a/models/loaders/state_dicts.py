"""Files of weights as training scripts save them: nested, prefixed, and beside other objects."""

import pickle
import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.adapters import LUMA

Tensors = dict[str, Tensor]

DEEPEST = 4
PREFERRED = ("model", "state_dict")  # over others that fit as well, such as a moving average
# What a training script keeps beside a network's own tensors, and an answer doesn't need.
FOR_TRAINING = re.compile(
    r"^(aux|(model_?)?ema|(swa|teacher|criterion|loss(es)?|n_averaged)(\b|_))"
    r"|(total_ops|total_params|position_ids|relative_position_index|attn_mask)$",
    re.IGNORECASE,
)
OF_ADAPTER = re.compile(r"(^|[._])(lora|ia3|loha|lokr)([._]|$)", re.IGNORECASE)
MERGE_IT = "merge it into its base model, as PEFT's merge_and_unload() does, and save that"
SHOWN_KEYS = 3
NO_PREPROCESSING = "a file of weights doesn't say how it was trained"


class _Ignored:
    """Stands in for every class and function that a file names, so that none of them runs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


@contextmanager
def explaining_permissions(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise ModelError(
            f"this user may not read {path}; have its owner run `chmod -R a+rX` on the model, "
            "outside any container"
        ) from error


def read_state_dict(path: Path, expected: Collection[str] = ()) -> Tensors:
    return _likest(read_sets(path), expected)


def read_sets(path: Path) -> list[Tensors]:
    """Each set of tensors that the file holds, such as a network's and its moving average's."""
    with explaining_permissions(path):
        path.open("rb").close()  # safetensors calls any file that it can't open missing
    content = load_file(path) if path.suffix == ".safetensors" else _load_tensors_only(path)
    sets = list(_tensor_dicts(content, DEEPEST))
    if not sets:
        raise pickle.UnpicklingError
    if key := next((key for tensors in sets for key in tensors if OF_ADAPTER.search(key)), None):
        raise ModelError(f"{path} holds an adapter, such as {key[:100]!r}; {MERGE_IT}")
    return sets


def fitted_to(sets: list[Tensors], build: Callable[[int], nn.Module]) -> tuple[Tensors, int]:
    """The tensors for the networks that `build` makes, and their number of classes."""
    two, three = build(2).state_dict(), build(3).state_dict()
    tensors, classes = _likest(sets, two), 2
    for key in sorted(two.keys() & tensors.keys()):
        if two[key].shape != three[key].shape:  # a head has a block of rows for each class
            rows_each = len(three[key]) - len(two[key])
            classes = 2 + (len(tensors[key]) - len(two[key])) // rows_each
    return tensors, classes


def load_fitting(network: nn.Module, stored: Tensors, origin: object) -> bool:
    """Through the network's own loading, which knows the names of its library's older files.

    It returns whether they were trained on grey images.
    """
    own = network.state_dict()
    tensors = {key: _for_colour(tensor, own.get(key)) for key, tensor in stored.items()}
    misshapen = [key for key in own if key in tensors and own[key].shape != tensors[key].shape]
    fitting: Any = OrderedDict((key, t) for key, t in tensors.items() if key not in misshapen)
    if all(key in tensors for key in own if "num_batches_tracked" not in key):
        fitting._metadata = getattr(own, "_metadata", None)  # so it isn't taken for an older one
    missing, extra = network.load_state_dict(fitting, strict=False)
    check_fit(origin, own, tensors, missing, extra, misshapen)
    return any(tensors[key] is not stored[key] for key in stored)


def check_fit(
    origin: object,
    own: Tensors,
    tensors: Tensors,
    missing: Iterable[str],
    extra: Iterable[str],
    misshapen: list[str],
) -> None:
    unfit = {key for key in extra if not FOR_TRAINING.search(key)} | set(misshapen)
    missing = [key for key in missing if "num_batches_tracked" not in key and key not in misshapen]
    if unfit or missing:
        shown = [key for key in tensors if key in unfit] or list(tensors)
        raise ModelError(
            f"{origin} doesn't fit this architecture: it has {_some(tensors, shown)}, where the "
            f"network expects {_some(own, missing + misshapen) or 'no more'}"
        )


def _likest(sets: list[Tensors], expected: Collection[str]) -> Tensors:
    """The set that has the most of the `expected` keys, without its prefix."""
    found = (_without_prefix(tensors, expected) for tensors in sets)
    return max(found, key=lambda tensors: len(tensors.keys() & expected))


def _for_colour(tensor: Tensor, own: Tensor | None) -> Tensor:
    """A first convolution that was trained on grey images gets the same from coloured ones."""
    if own is None or not tensor.ndim == own.ndim == 4 or (tensor.shape[1], own.shape[1]) != (1, 3):
        return tensor
    return tensor * torch.tensor(LUMA)[:, None, None]


def _some(tensors: Tensors, keys: Sequence[str]) -> str:
    shown = [f"{key[:100]!r} {list(tensors[key].shape)}" for key in keys[:SHOWN_KEYS]]
    return ", ".join(shown) + (f" and {len(keys) - len(shown)} more" * (len(keys) > len(shown)))


def _load_tensors_only(path: Path) -> Any:
    named = []
    if zipfile.is_zipfile(path):  # torch can't list what its files from before 2020 name
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: list[Any] = [
        (_Mapping if name.lower().endswith("dict") else _Ignored, name) for name in named
    ]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


class _Mapping:
    """Stands in for a kind of dict, since torch fills only the standard ones."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _tensor_dicts(content: Any, depth: int) -> Iterator[Tensors]:
    if isinstance(content, list | tuple) and depth == DEEPEST:
        content = dict(enumerate(content))
    if not isinstance(content, dict) or not depth:
        return
    for key in filter(content.__contains__, PREFERRED):
        yield from _tensor_dicts(content[key], depth - 1)
    if tensors := {k: v for k, v in content.items() if type(k) is str and isinstance(v, Tensor)}:
        yield tensors
    for key in (key for key in content if key not in PREFERRED):
        yield from _tensor_dicts(content[key], depth - 1)


def _without_prefix(tensors: Tensors, expected: Collection[str]) -> Tensors:
    """A wrapper's own tensors, such as its loss's weights, go with its prefix."""
    tensors = {k.removeprefix("module.").replace("_orig_mod.", ""): t for k, t in tensors.items()}
    prefixes = Counter(
        key[:start]
        for key in tensors
        for start in [0, *(place + 1 for place, letter in enumerate(key[:200]) if letter == ".")]
        if key[start:] in expected
    )
    prefix = max(prefixes, key=lambda p: (prefixes[p], not FOR_TRAINING.search(p)), default="")
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}
