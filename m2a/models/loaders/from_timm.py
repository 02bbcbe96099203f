"""timm's classifiers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import timm
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.loaders.state_dicts import NO_PREPROCESSING, load_fitting, read_state_dict
from m2a.models.networks import create_network
from m2a.models.preprocessing import Preprocessing


def read(name: str, config: dict[str, Any], weights: Path, *, own: bool = False) -> Checkpoint:
    """The user's `own` file may hold the weights under any prefix."""
    architecture = config["architecture"].removeprefix("timm/")
    if not timm.is_model(architecture):
        raise ModelError(f"timm has no architecture {architecture!r}")
    known = timm.get_pretrained_cfg(architecture)
    card = (known.to_dict() if known else {}) | config.get("pretrained_cfg", config)
    head = card["classifier"] if isinstance(card["classifier"], str) else card["classifier"][0]
    given = config.get("model_args") or {}
    arguments = {k: v for k, v in given.items() if k not in ("num_classes", "in_chans")}
    if config.get("global_pool"):
        arguments["global_pool"] = config["global_pool"]
    expected = create_network(architecture, arguments, 1).state_dict().keys() if own else ()
    tensors = read_state_dict(weights, expected)
    tensors = {k.removeprefix("timm_model."): t for k, t in tensors.items()}  # by Transformers
    classes = len(tensors.get(f"{head}.weight", ()))
    network = create_network(architecture, arguments, classes)
    grey = load_fitting(network, tensors, weights if own else name)
    wanted = preprocessing_of(network, card)
    checkpoint = Checkpoint(name, "classification", [], wanted, network, architecture, arguments)
    # The user's own weights may be for other classes than the published ones.
    same_classes = not own or config.get("num_classes") == classes
    name_classes(
        checkpoint, {**config.get("pretrained_cfg", {}), **config} if same_classes else {}, classes
    )
    checkpoint.read_as("logits")
    checkpoint.grey, checkpoint.guessed = grey, NO_PREPROCESSING if own else None
    return checkpoint


def preprocessing_of(network: nn.Module, card: Mapping[str, Any]) -> Preprocessing:
    embedding = getattr(network, "patch_embed", None)
    height, width = getattr(embedding, "img_size", None) or card["input_size"][1:]
    mean, std = (tuple(np.broadcast_to(card[key], 3).tolist()) for key in ("mean", "std"))
    crop, mode = min(card["crop_pct"], 1), card.get("crop_mode", "center")
    crop = 0 if (mode, crop) == ("squash", 1) else crop
    return Preprocessing((height, width), mean, std, crop, card["interpolation"], crop_mode=mode)


def name_classes(checkpoint: Checkpoint, config: Mapping[str, Any], classes: int) -> None:
    names = config.get("label_names") or config.get("labels") or []
    if not names and (subset := infer_imagenet_subset({"num_classes": classes})):
        names = list(map(ImageNetInfo(subset).index_to_description, range(classes)))
    descriptions = config.get("label_descriptions") or {}
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    by_index = {int(index): str(descriptions.get(name, name)) for index, name in pairs}
    checkpoint.name_classes(by_index, classes, "its label_names")
