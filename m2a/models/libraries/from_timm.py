"""timm's classifiers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.networks import create_network
from m2a.models.preprocessing import Preprocessing
from m2a.models.state_dicts import NO_PREPROCESSING, load_fitting, read_state_dict


def read(name: str, config: dict[str, Any], weights: Path, *, own: bool = False) -> Checkpoint:
    """The user's `own` file may hold the weights under any prefix."""
    architecture = config["architecture"].removeprefix("timm/")
    if not timm.is_model(architecture):
        raise ModelError(f"timm has no architecture {architecture!r}")
    known = timm.get_pretrained_cfg(architecture)
    card = (known.to_dict() if known else {}) | config.get("pretrained_cfg", config)
    head = card["classifier"] if isinstance(card["classifier"], str) else card["classifier"][0]
    arguments = {k: v for k, v in config.get("model_args", {}).items() if k != "num_classes"}
    if config.get("global_pool"):
        arguments["global_pool"] = config["global_pool"]
    expected = create_network(architecture, arguments, 1).state_dict().keys() if own else ()
    tensors = read_state_dict(weights, expected)
    classes = len(tensors.get(f"{head}.weight", ()))
    network = create_network(architecture, arguments, classes)
    load_fitting(network, tensors, weights if own else name)
    labels, preprocessing = labels_of(config, classes), preprocessing_of(network, card)
    checkpoint = Checkpoint(
        name, architecture, arguments, "classification", labels, preprocessing, network
    )
    checkpoint.guessed = NO_PREPROCESSING if own else None
    return checkpoint


def preprocessing_of(network: nn.Module, card: Mapping[str, Any]) -> Preprocessing:
    embedding = getattr(network, "patch_embed", None)
    size = getattr(embedding, "img_size", None) or card["input_size"][1:]
    crop = 0 if card.get("crop_mode") == "squash" else min(card["crop_pct"], 1)
    return Preprocessing(
        (size[0], size[1]), tuple(card["mean"]), tuple(card["std"]), crop, card["interpolation"]
    )


def labels_of(config: Mapping[str, Any], classes: int) -> list[str]:
    names = config.get("label_names") or config.get("labels")
    if isinstance(names, list):
        return [config.get("label_descriptions", {}).get(name, name) for name in names]
    if subset := infer_imagenet_subset({"num_classes": classes}):
        info = ImageNetInfo(subset)
        return [info.index_to_description(index) for index in range(classes)]
    return [str(index) for index in range(classes)]
