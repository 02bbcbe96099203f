"""PETAL, ViDA, VDP and Continual-MAE, each against a restatement or a value worked out by hand."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from m2a.adapt.baselines import continual_mae, vida
from m2a.adapt.baselines.augment import augment
from tests.support.baselines import (
    BATCH,
    close,
    confidences,
    frames_of,
    give,
    gradient,
    groups_of,
    norm_values,
    published,
    shaken_groups,
    whole_source,
)

PLAIN_SGD = {"optimizer": "sgd", "beta1": 0.0}  # whose momentum is the last gradient


def views_of(stream, count):
    """The augmented images that its next step will draw."""
    frames, random = frames_of(stream.model), stream.state.random()
    return [stream.model.backend.normalise(augment(frames, random)) for _ in range(count)]


def test_petal_learns_from_augmented_targets_and_restores_where_the_gradient_is_least(
    model, network
):
    options = {"learning_rate": 0.1, "petal_augmentations": 2, "petal_restored_share": 0.3}
    stream, source = published(model, "petal", **PLAIN_SGD, **options), whole_source(model)
    target = sum(map(network, views_of(stream, 2))).detach() / 2
    loss = F.cross_entropy(network(model.backend.normalise(frames_of(model))), target.softmax(1))
    stream.predict(BATCH)
    tensors, norms = stream.state.tensors, norm_values(network)
    slope = tensors["momentum"]
    assert close(slope[: 32 * len(norms)], gradient(loss, norms))
    least = slope.abs().argsort()[: math.ceil(0.3 * (len(slope) - 1))]
    expected = source - 0.1 * slope
    assert torch.allclose(tensors["teacher"], 0.999 * source + 0.001 * expected, atol=1e-6)
    assert (expected[least] - source[least]).abs().max() > 1e-5
    expected[least] = source[least]
    assert torch.allclose(tensors["weights"], expected, atol=1e-6)


def test_petals_prior_pulls_to_the_source_by_its_weight_over_a_millionth(model):
    def slope(weight):
        stream = published(
            model, "petal", **PLAIN_SGD, petal_prior_weight=weight, petal_augmentations=1
        )
        give(stream, weights=whole_source(model) + 0.01)
        stream.predict(BATCH)
        return stream.state.tensors["momentum"]

    assert torch.allclose(slope(1e-5) - slope(0), torch.tensor(0.1), atol=1e-4)


def test_vidas_uncertainty_decides_which_rank_leads():
    views = torch.tensor([[[0.0, 1.0]], [[2.0, 1.0]]])  # variances of 2 and 0, so u is 0.1
    assert vida.tilt(views, threshold=0.05).item() == pytest.approx(0.1)
    assert vida.tilt(views, threshold=0.2).item() == pytest.approx(-0.1)


def test_vida_adds_two_scaled_bottlenecks_to_each_attention_layer(model, network):
    stream = published(model, "vida")
    teacher, (qkv_down, qkv_up, proj_down, proj_up) = shaken_groups(stream, *vida.ADAPTERS, by=0.02)
    give(stream, teacher=teacher, tilt=teacher.new_tensor(0.25))
    for place, block in enumerate(network.blocks):
        for layer, down, up in (
            (block.attn.qkv, qkv_down[place], qkv_up[place]),
            (block.attn.proj, proj_down[place], proj_up[place]),
        ):
            layer.weight.data += 0.75 * up[:, :1] @ down[:1] + 1.25 * up[:, 1:] @ down[1:]
    expected = network(model.backend.normalise(frames_of(model))).softmax(1).amax(1).cpu()
    assert close(confidences(stream), expected)
    assert not close(confidences(published(model, "vida")), expected)


def test_vidas_adapters_have_a_rate_and_a_teacher_of_their_own(model, network):
    options = {"learning_rate": 0.1, "vida_adapter_momentum": 0.8, "vida_restored_share": 0.0}
    stream = published(model, "vida", **PLAIN_SGD, **options)
    start = groups_of(stream)
    doubt = 0.1 * torch.stack(list(map(network, views_of(stream, 10)))).var(0).mean()
    stream.predict(BATCH)
    assert stream.state.tensors["tilt"].abs().item() == pytest.approx(doubt.item(), rel=1e-3)
    slopes, weights, teacher = (groups_of(stream, n) for n in ("momentum", "weights", "teacher"))
    for name, rate, following in (("other_weights", 0.1, 0.001), ("qkv_up", 0.01, 0.2)):
        assert close(start[name] - weights[name], rate * slopes[name])
        moved = following * (weights[name] - start[name])
        assert torch.allclose(teacher[name] - start[name], moved, atol=1e-6)


def test_vdp_trains_two_patches_and_holds_one_to_where_the_last_domain_left_it(model, network):
    stream = published(model, "vdp", **PLAIN_SGD, vdp_jump=0.1, vdp_penalty=3.0)
    weights, (specific, agnostic) = shaken_groups(stream, "specific", "agnostic")
    canvas = torch.zeros(3, 32, 32, device=model.device)
    canvas[:, :24, :24] += specific
    canvas[:, 8:, 8:] += agnostic
    target = (
        network(model.backend.normalise(frames_of(model))).softmax(1).detach()
    )  # the blank teacher's
    loss = F.cross_entropy(network(views_of(stream, 1)[0] + canvas), target)
    penalty = 3 * (0.5 * agnostic.square()).sum()
    give(stream, weights=weights, importance=torch.full_like(agnostic.flatten(), 0.5).detach())
    stream.predict(BATCH)
    tensors = stream.state.tensors
    assert close(tensors["momentum"], gradient(loss + penalty, [specific, agnostic]))
    assert not tensors["anchor"].any()

    left = groups_of(stream)["agnostic"].flatten()
    give(stream, confidence=tensors["confidence"] - 0.2, credit=torch.ones_like(left))
    stream.predict(BATCH)
    assert torch.equal(stream.state.tensors["anchor"], left)
    assert close(stream.state.tensors["importance"], 0.5 + 1 / (left.square() + 0.01))


def plain_hog(image, top, left):
    """One colour's histogram in the 4 × 4 cell at that place."""
    sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    padded, votes = F.pad(image[None], (1, 1, 1, 1), mode="reflect")[0], torch.zeros(9)
    for y in range(top, top + 4):
        for x in range(left, left + 4):
            across, down = ((padded[y : y + 3, x : x + 3] * k).sum() for k in (sobel, sobel.T))
            votes[int(math.degrees(math.atan2(down, across)) % 180 // 20)] += across.hypot(down)
    return votes / votes.norm()


def test_continual_maes_target_is_a_histogram_of_oriented_gradients():
    image = torch.randn(3, 24, 32, generator=torch.Generator().manual_seed(0))
    found = continual_mae.hog(image[None], (3, 4))[0, 6].view(3, 9, 2, 2)  # row 1, column 2
    for colour, row, column in [(0, 0, 0), (1, 0, 1), (2, 1, 0)]:
        expected = plain_hog(image[colour], 8 + 4 * row, 16 + 4 * column)
        assert close(found[colour, :, row, column], expected)


def test_continual_mae_masks_the_half_of_the_tokens_that_vary_most(model, network):
    stream = published(model, "continual-mae", **PLAIN_SGD)
    weights, added = shaken_groups(stream, "mask_token", "decoder", "decoder_bias")
    give(stream, weights=weights)
    images = model.backend.normalise(frames_of(model))
    means = [network.forward_features(view)[:, 1:].mean(2) for view in views_of(stream, 10)]
    variances = torch.stack(means).var(0)
    masked = variances > variances.median(1, keepdim=True).values
    target = network(images).softmax(1).detach()
    network.patch_embed.register_forward_hook(lambda *a: a[2].where(~masked[..., None], added[0]))
    tokens = network.forward_features(images)
    guesses = F.linear(tokens[:, 1:], *added[1:])
    loss = nn.CrossEntropyLoss()(network.head(tokens[:, 0]), target)
    loss = loss + 0.5 * F.mse_loss(guesses[masked], continual_mae.hog(images, (4, 4))[masked])
    stream.predict(BATCH)
    expected = gradient(loss, added)
    assert masked.sum(1).tolist() == [8] * 16
    assert close(stream.state.tensors["momentum"][-len(expected) :], expected)
