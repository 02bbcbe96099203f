"""TCA's pass through a ViT, in which three blocks merge the tokens that are least attended to."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from m2a.adapt.baselines.vit_parts import embed, whole_blocks
from m2a.models.vit import attention_shares

CENTRES = 4


def condensed_pass(
    vit: Any, images: Tensor, dropped_share: float, anchors: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The logits, and the class token after each block. `anchors` are each class's usual ones."""
    x, class_tokens, depth = vit.norm_pre(embed(vit, images)), [], len(vit.blocks)
    condensing = {depth * quarter // 4 for quarter in (1, 2, 3)} - {0}
    for place, (block, whole) in enumerate(zip(vit.blocks, whole_blocks(vit), strict=True)):
        if place in condensing:
            usual = None if anchors is None else anchors[:, place - 1]
            x = _condensing_block(whole, x, dropped_share, usual)
        else:
            x = block(x)
        class_tokens.append(x[:, 0])
    return vit.forward_head(vit.norm(x)), torch.stack(class_tokens, 1).float()


def condense(patches: Tensor, attention: Tensor, dropped_share: float) -> Tensor:
    """The most attended patches stay, the next are merged, and the rest become one."""
    count = patches.shape[1]
    left = math.ceil((1 - dropped_share) * count)
    kept = max(left - 2 * (count + 1 - left), 0)
    attention, order = attention.topk(count)
    patches = _rows(patches, order)
    parts = [patches[:, :kept], merged(patches[:, kept:left])]
    if left < count:
        parts.append((attention[:, left:, None] * patches[:, left:]).sum(1, keepdim=True))
    return torch.cat(parts, 1)


def merged(tokens: Tensor) -> Tensor:
    """Centres are chosen farthest first. Each becomes a mean of its tokens, the nearer the more."""
    if tokens.shape[1] <= CENTRES:
        return tokens
    distances = [torch.linalg.vector_norm(tokens - tokens[:, :1], dim=2)]
    for _ in range(CENTRES - 1):
        farthest = torch.stack(distances).amin(0).argmax(1, keepdim=True)
        distances.append(torch.linalg.vector_norm(tokens - _rows(tokens, farthest), dim=2))
    to_centres = torch.stack(distances, 1)
    shares = (to_centres == to_centres.amin(1, keepdim=True)) / to_centres.where(to_centres > 0, 1)
    return shares / shares.sum(2, keepdim=True) @ tokens


def _condensing_block(block: Any, x: Tensor, dropped_share: float, anchors: Tensor | None) -> Any:
    seen, added = x, int(anchors is not None)
    if anchors is not None:  # the nearest one joins, for the attention alone
        nearest = (x[:, 0] @ F.normalize(anchors).T).argmax(1)
        seen = torch.cat([anchors[nearest].unsqueeze(1), x], 1)
    seen = block.norm1(seen)
    x = x + block.attn(seen)[:, added:]
    if dropped_share:
        attention = attention_shares(block.attn, seen, added).mean(1)[:, added + 1 :]
        x = torch.cat([x[:, :1], condense(x[:, 1:], attention, dropped_share)], 1)
    return x + block.mlp(block.norm2(x))


def _rows(tokens: Tensor, indices: Tensor) -> Tensor:
    return tokens.gather(1, indices.unsqueeze(2).expand(-1, -1, tokens.shape[2]))
