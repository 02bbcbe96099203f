"""timm's VisionTransformer: savings that leave its mathematics as it is, and its attention."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import GELU, Attention, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from m2a.models.backends.linear import Form, FrozenLinear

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


def token_size(network: nn.Module | None) -> int:
    """The side of a patch in pixels. A network without patches is masked as a usual ViT is."""
    modules = network.modules() if network is not None else ()
    embedding = next((each for each in modules if type(each).__name__ == "PatchEmbed"), None)
    patch = getattr(embedding, "patch_size", 16)
    return patch if isinstance(patch, int) else patch[0]


def reads_class_token(network: Any) -> bool:
    return type(network) is VisionTransformer and type(network.blocks[-1]) is ClassTokenBlock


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


def _is_exact_gelu(activation: nn.Module) -> bool:
    plain = type(activation) in (nn.GELU, GELU)
    return plain and getattr(activation, "approximate", "none") == "none"


def _is_plain(attention: Attention) -> bool:
    norms = attention.norm, attention.q_norm, attention.k_norm
    gated = getattr(attention, "gate", None) is not None
    return not gated and all(isinstance(norm, nn.Identity) for norm in norms)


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
