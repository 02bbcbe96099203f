"""What the user says of a model, joined with what its files say, and what is left to guess."""

import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from m2a.errors import ArgumentError, ModelError
from m2a.models.card import Card
from m2a.models.preprocessing import Preprocessing

COLOURS = frozenset({"mean", "std"})
FORMS = {"size": "(height, width)", "pad": "(height, width)"} | dict.fromkeys(
    COLOURS, "three numbers"
)
IMAGENET_CLASSES = (1000, 1001, 11221, 11821, 21841, 21843)  # which exclude each other
GREY = {"mean": (0.449,) * 3, "std": (0.226,) * 3}  # ImageNet's, on average


def checked(argument: str, value: Any, kind: Any, wanted: str) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError:
        raise ArgumentError(f"{argument} must be {wanted}, not {value!r:.80}") from None


def checked_overrides(given: dict[str, Any]) -> dict[str, Any]:
    kinds: dict[str, Any] = {each.name: each.type for each in fields(Preprocessing)}
    if unknown := given.keys() - kinds.keys():
        raise ArgumentError(
            f"unknown argument {min(unknown)!r}; there are weights, labels, task, layout, "
            f"device, precision, runtime, calibration, transform_input, {', '.join(kinds)}"
        )
    if type(given.get("size")) is int:
        given["size"] = (given["size"], given["size"])
    given = {
        name: checked(name, value, kinds[name], FORMS.get(name) or f"a {kinds[name].__name__}")
        for name, value in given.items()
    }
    for name in sorted(COLOURS & given.keys()):
        if not all(abs(level) <= 1 for level in given[name]):
            raise ArgumentError(
                f"give {name} from 0 to 1, not as {','.join(f'{v:g}' for v in given[name])}; for "
                "pixels from 0 to 255, divide both mean and std by 255"
            )
    return given


def settle_task(card: Card, task: str | None, labels: Sequence[str] | None) -> None:
    """A lone output is a binary classifier's, unless it is said to be a tag's."""
    if task not in (None, card.task, card.other_task):
        raise ModelError(f"{card.name} is for {card.task}, not for {task}")
    lone = len(card.labels) == 1
    if lone and not task and card.task == "multi-label" and len(labels or ()) == 2:
        task = "classification"
    card.task_guessed &= not (task or lone or len(card.labels) in IMAGENET_CLASSES)
    card.task = task or card.task


def settle_labels(card: Card, labels: Sequence[str] | None) -> None:
    if not card.labels:
        raise ModelError(f"{card.name} has no classifier; give it one with `m2a finetune`")
    if card.misnamed and labels is None:
        raise ModelError(
            f"{card.name}: {card.misnamed}; mend that, or give the names in their "
            "order with --labels"
        )
    if len(card.labels) == 1 and card.task in ("classification", "segmentation"):
        card.add_negative_class()
        card.labels = _both_sides(card.labels[0], card.negative_label)
        labels = _both_sides(labels[0]) if labels and len(labels) == 1 else labels
    if labels is not None:
        card.rename_classes(list(labels))


def _both_sides(positive: str, negative: str | None = None) -> list[str]:
    return ["0", "1"] if positive == "0" else [negative or f"not {positive}", positive]


def settle_preprocessing(card: Card, given: dict[str, Any]) -> None:
    grey, used = card.takes_grey, card.preprocessing
    if card.takes_bytes:
        given = {name: value for name, value in given.items() if name not in COLOURS}
    elif grey and len({*zip(used.mean, used.std, strict=True)}) > 1:
        given = GREY | given
    card.prepare_with(used := replace(used, **given))
    if grey and len({*zip(used.mean, used.std, strict=True)}) > 1:
        raise ModelError(
            f"{card.name} takes grey images, so give its one mean and std three times each"
        )
    if card.task == "detection" and used.crop:
        raise ModelError("a detector sees whole frames; leave out crop, and set a stream's roi")


def warn_of_guesses(card: Card, given: dict[str, Any]) -> None:
    used, lines = card.preprocessing, list(card.doubts)
    if card.guessed and not given.keys() >= COLOURS:
        lines.append(
            f"{card.guessed}, so frames are taken at {used.size[1]} × {used.size[0]} with "
            f"mean {used.mean} and std {used.std}; give the --image-size, --mean and --std that it "
            "was trained with"
        )
    if card.task_guessed:
        lines.append(
            "its scores don't say whether a frame may have several classes, so it is taken to have "
            "one; give --task classification or --task multi-label"
        )
    for line in lines:
        warnings.warn(f"{card.name}: {line}", stacklevel=4)
