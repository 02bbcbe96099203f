"""Views of a ViT's frames that leave tokens out, after REM (Han et al., 2025)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from m2a.adapt.masks import Masker
from m2a.models.vit import forward_with_attention

# A cheap step's view is thinned this many times over, which leaves about half of the tokens by
# default. It then teaches about as well as with four fifths of them, and is much quicker.
CHEAP_THINNING = 3


def with_fewer_tokens(masker: Masker, network: Any, views: Sequence[Tensor]) -> list[Tensor]:
    """Each view's logits. View t lacks the t × mask_step of tokens that are most attended to."""
    step, count = masker.settings.mask_step, masker.settings.views
    if len(views) < count:  # a cheap step has no unmasked pass to tell what is attended to
        tokens = network.patch_embed.num_patches
        attention = torch.stack([masker.choose(tokens, tokens) for _ in views[0]])
        kept_share = (1 - (count - 1) * step) ** CHEAP_THINNING
        kept = least_attended(attention.to(views[0].device), 1 - kept_share)
        return [forward_with_attention(network, views[0], kept)[0]]
    whole, attention = forward_with_attention(network, views[0])
    masked = (
        forward_with_attention(network, view, least_attended(attention, t * step))[0]
        for t, view in enumerate(views[1:], 1)
    )
    return [whole, *masked]


def least_attended(attention: Tensor, dropped_share: float) -> Tensor:
    """The indices of the tokens that stay, for each frame."""
    count = int(round(attention.shape[1] * (1 - dropped_share), 6))
    return attention.topk(count, largest=False).indices
