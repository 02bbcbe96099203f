"""Savings in timm's VisionTransformer that leave its mathematics as it is."""

from typing import Any

import torch
from timm.layers import GELU, Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import nn

from m2a.models.backends.linear import Form, FrozenLinear
from m2a.models.vit import ClassTokenBlock

# Above this many tokens, the scores that unfused attention keeps outweigh its speed.
MAX_UNFUSED_TOKENS = 1024
# Packing pays where a pass has few tokens. In a larger model it would triple the memory for 4 %.
MOST_PACKED_WEIGHTS = 32_000_000


def choose_attention(network: nn.Module, device: torch.device, precision: str) -> None:
    """On a CPU, two bf16 matrix products are several times faster than the fused kernel."""
    if device.type != "cpu" or precision != "bf16":
        return
    for vit in network.modules():
        if type(vit) is VisionTransformer and vit.patch_embed.num_patches <= MAX_UNFUSED_TOKENS:
            for module in vit.modules():
                if type(module) is Attention:
                    module.fused_attn = False  # type: ignore[misc]


def skip_unread_tokens(network: nn.Module) -> None:
    if type(network) is VisionTransformer and network.global_pool == "token":
        last = network.blocks[-1]
        if type(last) is Block and type(last.attn) is Attention and _is_plain(last.attn):
            network.blocks[-1] = ClassTokenBlock(last)


def blocks_of(network: nn.Module) -> list[Any]:
    vits = [vit for vit in network.modules() if type(vit) is VisionTransformer]
    return [block for vit in vits for block in vit.blocks if type(block) is Block]


def speed_up_products(network: nn.Module, *, int8: bool) -> None:
    """Hand the blocks' matrix products to oneDNN."""
    packed = sum(weight.numel() for weight in network.parameters()) <= MOST_PACKED_WEIGHTS
    form: Form = "int8" if int8 else "packed" if packed else "plain"
    for block in blocks_of(network):
        for part in (block.attn, block.mlp):
            for name, layer in part.named_children():
                if type(layer) is nn.Linear:
                    setattr(part, name, FrozenLinear(layer, form))
        mlp = block.mlp
        if type(mlp) is Mlp and isinstance(mlp.fc1, FrozenLinear) and _is_exact_gelu(mlp.act):
            mlp.fc1.gelu, mlp.act = True, nn.Identity()


def _is_exact_gelu(activation: nn.Module) -> bool:
    plain = type(activation) in (nn.GELU, GELU)
    return plain and getattr(activation, "approximate", "none") == "none"


def _is_plain(attention: Attention) -> bool:
    norms = attention.norm, attention.q_norm, attention.k_norm
    gated = getattr(attention, "gate", None) is not None
    return not gated and all(isinstance(norm, nn.Identity) for norm in norms)
