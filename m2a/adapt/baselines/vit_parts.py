"""A ViT classifier's pass in parts, for methods that add tokens or layers to it.

Each function takes the served network as well as the ordinary one that is exported.
"""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from m2a.models.vit import ClassTokenBlock

Product = Callable[[nn.Linear, Tensor], Tensor]  # stands in for a layer, and is given that layer


def whole_blocks(vit: Any) -> list[Any]:
    """With a last block that computes every token, not only the class token."""
    return [each.block if isinstance(each, ClassTokenBlock) else each for each in vit.blocks]


def embed(vit: Any, images: Tensor) -> Tensor:
    """(frames, tokens, channels), with positions and the class token."""
    tokens: Tensor = vit._pos_embed(vit.patch_embed(images))
    return tokens


def encode(vit: Any, tokens: Tensor, blocks: Iterable[Any] | None = None) -> Tensor:
    """The tokens after the blocks and the final norm."""
    tokens = vit.norm_pre(tokens)
    for block in vit.blocks if blocks is None else blocks:
        tokens = block(tokens)
    normalised: Tensor = vit.norm(tokens)
    return normalised


def class_features(vit: Any, tokens: Tensor, blocks: Iterable[Any] | None = None) -> Tensor:
    """What the head is given."""
    features: Tensor = vit.forward_head(encode(vit, tokens, blocks), pre_logits=True)
    return features


def with_products(block: Any, products: Mapping[str, Product]) -> Any:
    """A shallow copy of a block, with stand-ins for some of qkv, proj, fc1 and fc2."""
    twin, attention, mlp = copy(block), copy(block.attn), copy(block.mlp)
    vars(twin).update(attn=attention, mlp=mlp)
    for name, product in products.items():
        owner = attention if name in ("qkv", "proj") else mlp
        vars(owner)[name] = partial(_activated, product, getattr(owner, name))
    return twin


def _activated(product: Product, layer: nn.Linear, x: Tensor) -> Tensor:
    """A `FrozenLinear` may have taken over the GELU after it."""
    return F.gelu(product(layer, x)) if getattr(layer, "gelu", False) else product(layer, x)
