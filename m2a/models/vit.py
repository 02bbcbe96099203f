"""Two savings for timm's VisionTransformer that leave its mathematics as it is."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

# Above this many tokens, the scores that unfused attention keeps outweigh its speed.
MAX_UNFUSED_TOKENS = 600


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


def _is_plain(attention: Attention) -> bool:
    return getattr(attention, "gate", None) is None and isinstance(attention.norm, nn.Identity)


class ClassTokenBlock(nn.Module):
    """The last block, computed only for the class token, since the head reads no other."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        qkv = attention.qkv(block.norm1(x)).unflatten(-1, (3, attention.num_heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)  # each (rows, heads, tokens, width)
        scores = attention.q_norm(q[:, :, :1]) * attention.scale @ attention.k_norm(k).mT
        attended = (F.softmax(scores, dim=-1) @ v).transpose(1, 2).flatten(2)
        x = x[:, :1] + block.ls1(attention.proj(attended))  # (rows, 1, channels)
        return torch.add(x, block.ls2(block.mlp(block.norm2(x))))
