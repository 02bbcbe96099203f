"""The tokens and the attention of timm's VisionTransformer. It doesn't import timm."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def token_size(network: nn.Module | None) -> int:
    """The side of a patch in pixels. A network without patches is masked as a usual ViT is."""
    modules = network.modules() if network is not None else ()
    embedding = next((each for each in modules if type(each).__name__ == "PatchEmbed"), None)
    patch = getattr(embedding, "patch_size", 16)
    return patch if isinstance(patch, int) else patch[0]


def reads_class_token(network: Any) -> bool:
    blocks = getattr(network, "blocks", None)
    return isinstance(blocks, nn.Sequential) and ClassTokenBlock in map(type, blocks)


def forward_with_attention(
    vit: Any, images: Tensor, kept: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Logits from the `kept` patches, and how much the class token attends to each at the end."""
    x, prefix = vit._pos_embed(vit.patch_embed(images)), vit.num_prefix_tokens
    if kept is not None:
        x = torch.cat([x[:, :prefix], x[:, prefix:].take_along_dim(kept[..., None], 1)], 1)
    x, attention = vit.blocks[-1].attend(vit.blocks[:-1](vit.norm_pre(x)))
    return vit.forward_head(vit.norm(x)).float(), attention.detach().mean(1)[:, prefix:]


def attention_shares(attention: Any, tokens: Tensor, asking: int) -> Tensor:
    """(rows, heads, tokens): how much the token at `asking` attends to each."""
    to_q, to_k, _ = attention.qkv.weight.unflatten(0, (3, attention.num_heads, -1))
    bias = attention.qkv.bias
    q_bias = 0 if bias is None else bias.view(3, attention.num_heads, -1)[0]
    # With one query, it is cheaper to project that than each token's key.
    # Letters: r rows, c channels, h heads, w a head's width.
    query = torch.einsum("rc,hwc->rhw", tokens[:, asking], to_q) + q_bias
    scores = torch.einsum("rhw,hwc->rhc", query * attention.scale, to_k) @ tokens.transpose(1, 2)
    return F.softmax(scores, dim=-1)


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
        heads, tokens = attention.num_heads, block.norm1(x)
        to_v, bias = attention.qkv.weight.unflatten(0, (3, heads, -1))[2], attention.qkv.bias
        v_bias = 0 if bias is None else bias.view(3, heads, -1)[2]
        shares = attention_shares(attention, tokens, 0)
        attended = torch.einsum("rhc,hwc->rhw", shares @ tokens, to_v) + v_bias
        x = x[:, :1] + block.ls1(attention.proj(attended.flatten(1)[:, None]))
        return x + block.ls2(block.mlp(block.norm2(x))), shares
