"""Matching the names in users' data to a model's classes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from unicodedata import normalize

from m2a.errors import DataError

IMAGENET_CLASSES = 1000


def class_key(name: str) -> str:
    """The same for names that differ only in letter case, or in how their accents are stored."""
    return normalize("NFD", normalize("NFD", name).casefold())


class Spellings(dict[str, str]):
    """Gives each class its first spelling, so that "Cod" and "cod" are one."""

    def of(self, name: str) -> str:
        return self.setdefault(class_key(name), normalize("NFC", name))


def match_labels(names: Iterable[str], labels: Sequence[str]) -> dict[str, int]:
    """Each name's class, found by label, by one of a label's synonyms, by wnid or by index."""
    names = sorted(set(names))
    whole, synonyms = defaultdict(set), defaultdict(set)
    for index, label in enumerate(labels):
        whole[label_key(label)].add(index)
        for synonym in label.split(","):
            synonyms[label_key(synonym)].add(index)
    numbered = {str(index): {index} for index in range(len(labels))}
    has_wnids = any(re.fullmatch(r"n\d{8}", label_key(name)) for name in names)
    if has_wnids and len(labels) == IMAGENET_CLASSES:
        from timm.data import ImageNetInfo  # imports torch, which only this case needs

        numbered |= {wnid: {index} for index, wnid in enumerate(ImageNetInfo().label_names())}

    found = {}
    for name in names:
        key = label_key(name)
        number = key.lstrip("0") or key[:1]
        found[name] = whole.get(key) or synonyms.get(key) or numbered.get(number, set())
    if unknown := [name for name in names if not found[name]]:
        raise DataError(
            f"{len(unknown)} of {len(names)} class names match none of the model's classes: "
            f"{_some(unknown)}. Name them by wnid, index or label ({_some(labels)}), or serve a "
            "model that was fine-tuned on them"
        )
    if ambiguous := [name for name in names if len(found[name]) > 1]:
        indices = sorted(found[ambiguous[0]])
        raise DataError(f"{ambiguous[0]!r} fits the classes {indices}; name it by its index")
    return {name: min(indices) for name, indices in found.items()}


def match_classes(
    used: Iterable[str], listed: Iterable[str], labels: Sequence[str]
) -> dict[str, int]:
    """A data set's classes. The model needn't know one that is `listed` and that no frame has."""
    indices = match_labels(used, labels)
    for name in set(listed) - set(indices):
        with suppress(DataError):
            indices |= match_labels([name], labels)
    return indices


def label_key(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", class_key(name))).strip()


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", …" if len(names) > 5 else "")
