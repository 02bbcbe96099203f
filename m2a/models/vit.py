"""timm's VisionTransformer: savings that leave its mathematics as it is, and its attention."""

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


def reads_class_token(network: Any) -> bool:
    return type(network) is VisionTransformer and type(network.blocks[-1]) is ClassTokenBlock


def attending(vit: Any, images: Tensor, kept: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Logits from the `kept` patches, and how much the class token attends to each at the end."""
    x, prefix = vit._pos_embed(vit.patch_embed(images)), vit.num_prefix_tokens
    if kept is not None:
        x = torch.cat([x[:, :prefix], x[:, prefix:].take_along_dim(kept[..., None], 1)], 1)
    x, attention = vit.blocks[-1].attend(vit.blocks[:-1](vit.norm_pre(x)))
    return vit.forward_head(vit.norm(x)).float(), attention.detach().mean(1)[:, prefix:]


def _is_plain(attention: Attention) -> bool:
    return getattr(attention, "gate", None) is None and isinstance(attention.norm, nn.Identity)


class ClassTokenBlock(nn.Module):
    """The last block, computed only for the class token, since the head reads no other."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        return self.attend(x)[0]

    def attend(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The class token, and its attention (rows, heads, tokens)."""
        block, attention = self.block, self.block.attn
        qkv = attention.qkv(block.norm1(x)).unflatten(-1, (3, attention.num_heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)  # each (rows, heads, tokens, width)
        scores = attention.q_norm(q[:, :, :1]) * attention.scale @ attention.k_norm(k).mT
        shares = F.softmax(scores, dim=-1)
        attended = (shares @ v).transpose(1, 2).flatten(2)
        x = x[:, :1] + block.ls1(attention.proj(attended))  # (rows, 1, channels)
        return x + block.ls2(block.mlp(block.norm2(x))), shares[:, :, 0]
