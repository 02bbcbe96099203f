import pytest
import torch

from m2a import Stream
from m2a.adapt import tokens
from tests.support.scenes import scenes


def learned(model, **settings):
    stream = Stream(model, **settings)
    for start in (0, 16):
        stream.predict(scenes(16, start))
    assert stream.state.step
    return stream.state.tensors["weights"]


@pytest.mark.parametrize("budget", [1, 0.25])
def test_a_default_stream_on_a_vit_learns_from_token_views(vit, budget):
    default = learned(vit, budget=budget)
    assert torch.equal(default, learned(vit, budget=budget, family="token", token_dropping="off"))
    assert not torch.equal(default, learned(vit, budget=budget, token_dropping="off"))


def test_a_chosen_family_and_an_unguarded_stream_keep_their_masks(vit):
    for settings in ({"family": "pixel"}, {"guard": False}):
        assert torch.equal(learned(vit, **settings), learned(vit, **settings, token_dropping="off"))


@pytest.mark.parametrize(
    ("settings", "kept_shares"),
    [
        ({"budget": 1}, [0.8, 0.9]),
        ({"budget": 0.25}, [0.5]),
        ({"budget": 0.25, "mask_step": 0}, []),
    ],
)
def test_a_cheap_step_runs_half_of_the_tokens(vit, settings, kept_shares):
    patches, seen = vit.backend.network.patch_embed.num_patches, set()

    def record(block, inputs):
        seen.add(inputs[0].shape[1] - vit.backend.network.num_prefix_tokens)

    with vit.backend.network.blocks[0].register_forward_pre_hook(record):
        learned(vit, **settings)
    assert sorted(seen) == [int(share * patches) for share in [*kept_shares, 1]]


def test_the_most_attended_tokens_go():
    kept = tokens.least_attended(torch.tensor([[0.1, 0.4, 0.05, 0.3, 0.15]]), dropped_share=0.4)
    assert sorted(kept[0].tolist()) == [0, 2, 4]
