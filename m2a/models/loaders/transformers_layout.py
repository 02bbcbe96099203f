"""Transformers' ViT and DINOv2 checkpoints, mapped onto timm's VisionTransformer.

It can drop tokens, share a pass among streams and be fine-tuned, and needs no other library.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from m2a.models.checkpoint import Checkpoint
from m2a.models.loaders.from_transformers import id2label, read_processor
from m2a.models.loaders.state_dicts import load_fitting, read_state_dict
from m2a.models.networks import create_network
from m2a.models.preprocessing import IMAGENET, Preprocessing

ARCHITECTURE = "vit_base_patch16_224"  # every dimension of it is overridden
RENAMES = {
    r"^(vit|dinov2)\.": "",
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer\.": "blocks.",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"intermediate\.dense": "mlp.fc1",
    r"output\.dense": "mlp.fc2",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm\.": "norm.",
    r"^classifier\.": "head.",
}
ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
VIT_DEFAULTS = {"size": 224, "image_mean": 0.5, "image_std": 0.5, "resample": 2}
BIT_KEYS = {*VIT_DEFAULTS, "do_center_crop", "crop_size"}


def maps(config: dict[str, Any]) -> bool:
    return config["model_type"] in ("vit", "dinov2") and not config.get("use_swiglu_ffn")


def read(
    name: str,
    source: str,
    config: dict[str, Any],
    file: Path,
    processor: dict[str, Any] | None,
    task: str | None,
) -> Checkpoint | None:
    """None for a model with parts that timm's lacks, such as DINOv2's two-part head."""
    kind, tensors = config["model_type"], renamed(read_state_dict(file), RENAMES)
    if "blocks.0.attn.qkv.weight" not in tensors or (kind == "dinov2" and "head.weight" in tensors):
        return None
    width, side = config["hidden_size"], config["image_size"]
    arguments = {
        "img_size": [side, side] if isinstance(side, int) else side,
        "patch_size": config["patch_size"],
        "embed_dim": width,
        "depth": config["num_hidden_layers"],
        "num_heads": config["num_attention_heads"],
        "mlp_ratio": len(tensors["blocks.0.mlp.fc1.weight"]) / width,
        "qkv_bias": config.get("qkv_bias", True),
        "init_values": 1.0 if kind == "dinov2" else None,
        "act_layer": ACTIVATIONS.get(config["hidden_act"], config["hidden_act"]),
        "norm_eps": config["layer_norm_eps"],
    }
    classes, native = len(tensors.get("head.weight", ())), tuple(arguments["img_size"])
    network = create_network(ARCHITECTURE, arguments, classes)
    checkpoint = Checkpoint(name, "classification", [], IMAGENET, network, ARCHITECTURE, arguments)
    checkpoint.name_classes(id2label(config.get("id2label") or {}), classes, "its id2label")
    checkpoint.read_by_problem_type(config.get("problem_type"), task)
    checkpoint.grey = load_fitting(network, tensors, name)
    used = _plain_preprocessing(processor or {})
    if processor is None:
        checkpoint.guessed = "it has no image processor"
    elif not used:
        found = read_processor(name, source, checkpoint.grey)
        if not found or found.channels == "bgr" or found.preprocessing.pad:
            return None
        used, checkpoint.guessed = found.for_classifier(native, any_shape=False)
    assert used
    checkpoint.preprocessing = replace(used, size=native)
    checkpoint.resize(native if processor is None else used.size)
    return checkpoint


def renamed(original: dict[str, Tensor], renames: dict[str, str]) -> dict[str, Tensor]:
    """With query, key and value joined, as timm has them."""
    tensors = {}
    for key, tensor in original.items():
        for pattern, replacement in renames.items():
            key = re.sub(pattern, replacement, key)
        if not key.startswith(("pooler.", "embeddings.mask_token")):
            tensors[key] = tensor
    for key in [key for key in tensors if ".query." in key]:
        parts = [tensors.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        tensors[key.replace("query", "qkv")] = torch.cat(parts)
    return tensors


def _plain_preprocessing(processing: dict[str, Any]) -> Preprocessing | None:
    """For a processor with the usual steps of ViT's or DINOv2's. Others need Transformers."""
    kind = processing.get("image_processor_type") or processing.get("feature_extractor_type")
    given = {key: value for key, value in processing.items() if value is not None}
    if given.get("do_pad") or not given.get("do_resize", True):
        return None
    if (kind or "ViT").startswith("ViT") and not given.get("do_center_crop"):
        given, crop = VIT_DEFAULTS | given, 0.0
        size = _sides(given["size"])
    elif (kind or "").startswith("Bit") and given.keys() >= BIT_KEYS and given["do_center_crop"]:
        size, edges = _sides(given["crop_size"]), given["size"]
        only_shortest = isinstance(edges, dict) and edges.keys() == {"shortest_edge"}
        if not (size and only_shortest and size[0] == size[1] <= edges["shortest_edge"]):
            return None
        crop = size[0] / edges["shortest_edge"]
    else:
        return None
    white = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
    colours = (
        (given["image_mean"], given["image_std"]) if given.get("do_normalize", True) else (0, 1)
    )
    mean, std = (tuple((np.broadcast_to(each, 3) / white).tolist()) for each in colours)
    interpolation = Image.Resampling(given["resample"]).name.lower()
    return (
        Preprocessing(size, mean, std, crop, interpolation, crop_rounds_down=True) if size else None
    )


def _sides(size: Any) -> tuple[int, int] | None:
    if isinstance(size, dict):
        return (size["height"], size["width"]) if size.get("height") else None
    return (size, size) if isinstance(size, int) else None
