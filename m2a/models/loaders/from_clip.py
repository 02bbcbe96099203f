"""Transformers' CLIP, as a zero-shot classifier.

Its image encoder is mapped onto timm's VisionTransformer, so it adapts as any ViT does. Its text
encoder runs once, on the names of the classes.
"""

import re
from dataclasses import replace
from typing import Any

import torch
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from torch import Tensor, nn

from m2a.errors import ModelError
from m2a.models.checkpoint import Checkpoint
from m2a.models.loaders.from_transformers import pretrained, quiet, read_processor
from m2a.models.loaders.state_dicts import load_fitting
from m2a.models.loaders.transformers_layout import ACTIVATIONS, ARCHITECTURE, renamed
from m2a.models.networks import create_network
from m2a.models.preprocessing import Preprocessing
from m2a.models.zero_shot import ZeroShotHead

PROMPT = "a photo of a {}."
PROMPTS_AT_ONCE = 128
RENAMES = {
    r"^embeddings\.class_embedding": "cls_token",
    r"^embeddings\.position_embedding\.weight": "pos_embed",
    r"^embeddings\.patch_embedding": "patch_embed.proj",
    r"^pre_layrnorm": "norm_pre",  # so Transformers spells it
    r"^encoder\.layers": "blocks",
    r"layer_norm": "norm",
    r"self_attn\.q_proj": "attn.query",
    r"self_attn\.k_proj": "attn.key",
    r"self_attn\.v_proj": "attn.value",
    r"self_attn\.out_proj": "attn.proj",
    r"^post_layernorm": "norm",
}


def is_clip(config: dict[str, Any]) -> bool:
    classes = config.get("architectures") or ["CLIPModel"]
    return config["model_type"] == "clip" and "CLIPModel" in classes


def read(name: str, source: str) -> Checkpoint:
    """Without a head, until `head_for` is given the names."""
    with quiet(name) as transformers:
        clip = pretrained(name, transformers.CLIPModel, source, None)
    vision = clip.config.vision_config
    size = (vision.image_size, vision.image_size)
    arguments = {
        "img_size": list(size),
        "patch_size": vision.patch_size,
        "embed_dim": vision.hidden_size,
        "depth": vision.num_hidden_layers,
        "num_heads": vision.num_attention_heads,
        "mlp_ratio": vision.intermediate_size / vision.hidden_size,
        "pre_norm": True,
        "act_layer": ACTIVATIONS.get(vision.hidden_act, vision.hidden_act),
        "norm_eps": vision.layer_norm_eps,
    }
    network = create_network(ARCHITECTURE, arguments, 0)
    tensors = renamed(clip.vision_model.state_dict(), RENAMES)
    tensors["cls_token"] = tensors["cls_token"][None, None]
    tensors["pos_embed"] = tensors["pos_embed"][None]
    load_fitting(network, tensors, name)

    def head_for(labels: list[str]) -> nn.Module:
        if len(labels) < 2:
            raise ModelError(
                f"{name} is a CLIP, which tells apart the classes that you name; give it two or "
                "more, as in --labels cod,salmon"
            )
        prompts = [PROMPT.format(re.sub(r"[_\s]+", " ", label)) for label in labels]
        texts = _embed_texts(name, source, clip, prompts)
        return ZeroShotHead(clip.visual_projection.weight, clip.logit_scale.exp(), texts, prompts)

    preprocessing, guessed = Preprocessing(size, OPENAI_CLIP_MEAN, OPENAI_CLIP_STD, crop=1.0), None
    if processor := read_processor(name, source):
        preprocessing, guessed = processor.for_classifier(size, any_shape=False)
    if preprocessing.pad:
        raise ModelError(f"{name} has an image processor that pads, which m2a can't do for a CLIP")
    wanted = replace(preprocessing, size=size)
    return Checkpoint(
        name,
        "classification",
        [],
        wanted,
        network,
        ARCHITECTURE,
        arguments,
        head_for,
        guessed=guessed,
    )


@torch.no_grad()
def _embed_texts(name: str, source: str, clip: Any, prompts: list[str]) -> Tensor:
    longest = clip.config.text_config.max_position_embeddings
    with quiet() as transformers:
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ModelError(f"can't load the tokenizer of {name}: {error}") from error
    tokens = tokenizer(prompts, padding=True, truncation=True, max_length=longest)["input_ids"]
    first: dict[tuple[int, ...], int] = {}
    for place, row in enumerate(tokens):
        if (earlier := first.setdefault(tuple(row), place)) != place:
            raise ModelError(
                f"{name} reads {prompts[earlier]!r} and {prompts[place]!r} alike; give each class "
                "a name of its own, and check that the model has its tokenizer's files"
            )
    # The encoder is causal, so the padding after a text doesn't reach it.
    parts = torch.tensor(tokens).split(PROMPTS_AT_ONCE)
    texts: Tensor = clip.text_projection(
        torch.cat([clip.text_model(p).pooler_output for p in parts])
    )
    return texts
