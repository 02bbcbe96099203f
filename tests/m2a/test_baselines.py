"""Each baseline, against a restatement on an ordinary module or a value worked out separately."""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.distributions import Categorical

from m2a import Settings, Stream, load_model
from m2a.adapt import METHODS, optimizers, refused_methods
from m2a.adapt.baselines import deyo, rdumb, roid, rotta
from m2a.errors import SettingsError
from m2a.models.model import Model
from m2a.state.snapshot import read_snapshot, write_snapshot
from m2a.state.stream import with_weights_of
from m2a.stored import tensor_bytes
from m2a.tasks import TASKS
from service.config import Options
from service.runtime.memory import Memory
from tests.support.baselines import (
    BATCH,
    close,
    frames_of,
    gradient,
    norm_values,
    published,
    stepped,
    whole_source,
)
from tests.support.models import tiny_checkpoint
from tests.support.scenes import scenes

BASELINES = [name for name in METHODS if name not in ("m2a", "source")]
NAMES = ["cod", "eel"]
QUICK = {"dpcore_new_steps": 3, "petal_augmentations": 2}


@pytest.fixture
def images(model):
    return model.backend.normalise(frames_of(model))


def entropies(logits):
    return Categorical(logits=logits).entropy()


@pytest.mark.parametrize(
    ("method", "loss"),
    [
        ("tent", lambda logits: entropies(logits).mean()),
        ("pseudo-label", lambda logits: nn.functional.cross_entropy(logits, logits.argmax(1))),
    ],
)
def test_tent_and_pseudo_label_descend_their_loss_in_all_norms(
    model, network, images, method, loss
):
    expected = gradient(loss(network(images)), norm_values(network))
    moved = model.source.values - stepped(model, method, learning_rate=0.5)["weights"]
    assert close(moved, 0.5 * expected)


def with_classes(count):
    checkpoint = tiny_checkpoint("vit")
    checkpoint.network.reset_classifier(count)
    return Model(replace(checkpoint, labels=list(map(str, range(count)))), "cpu", "fp32")


@pytest.mark.parametrize("method", ["tent", "pseudo-label", "roid"])
def test_the_toolkits_optimiser_goes_by_the_classes_and_leaves_with_the_method(method):
    def optimiser(stream):
        settings = stream.state.settings
        return settings.optimizer, settings.learning_rate, settings.nesterov

    assert optimiser(Stream(with_classes(100), method=method)) == ("adam", 1e-3, False)
    stream = Stream(with_classes(101), method=method)
    assert optimiser(stream) == ("sgd", 2.5e-4, True)
    stream.change(method="m2a")
    assert stream.state.settings == Settings()


@pytest.mark.parametrize(
    ("kind", "frames", "given", "rate"),
    [
        ("vit", 16, {}, 0.001 / 4),
        ("vit", 96, {}, 0.0015),
        ("resnet", 16, {}, 0.000125),
        ("resnet", 96, {}, 0.00025),
        ("vit", 16, {"learning_rate": 0.01}, 0.01),
    ],
)
@pytest.mark.parametrize("method", ["sar", "deyo"])
def test_sar_and_deyo_scale_their_rate_with_the_batch(request, method, kind, frames, given, rate):
    all_frames = {f"{method}_entropy_margin": 1.0, "deyo_least_drop": 0.0, "sar_reset_loss": 0.0}
    stream = published(request.getfixturevalue(kind), method, **all_frames, **given)
    stream.predict(scenes(frames))
    tensors, source = stream.state.tensors, stream.state.groups.source
    taken = (source - tensors["weights"]).norm() / tensors["momentum"].norm()
    assert taken.item() == pytest.approx(rate, rel=0.01)


@pytest.mark.parametrize(
    ("settings", "theirs"),
    [
        (
            {"optimizer": "sgd", "nesterov": True},
            partial(torch.optim.SGD, momentum=0.9, nesterov=True),
        ),
        ({"optimizer": "adamw"}, torch.optim.AdamW),
    ],
)
def test_nesterovs_momentum_and_adamw_are_torchs(settings, theirs):
    settings, weights = Settings(learning_rate=0.1, weight_decay=0.5, **settings), torch.ones(5)
    tensors = optimizers.init_state(weights.clone(), settings)
    optimizer = theirs([weights], lr=0.1, weight_decay=0.5)
    for slope in torch.randn(3, 5, generator=torch.Generator().manual_seed(0)):
        tensors, weights.grad = optimizers.step(tensors, slope, settings), slope.clone()
        optimizer.step()
    torch.testing.assert_close(tensors["weights"], weights)


def test_a_rate_or_an_optimiser_of_ones_own_means_what_it_says(vit):
    stream = Stream(vit, method="sar")
    stream.change(learning_rate=0.01)
    assert stream.state.settings.rate_scaling == "none"
    assert Stream(vit, method="roid", optimizer="sgd").state.settings.learning_rate == 2.5e-4


@pytest.mark.parametrize("method", ["spa", "vdp"])
def test_degraded_views_stay_out_of_batch_norms_statistics(resnet, method):
    plain, degrading = published(resnet, "tent"), published(resnet, method)
    for stream in (plain, degrading):
        stream.predict(BATCH)
    assert close(degrading.state.statistics, plain.state.statistics)


def test_a_siblings_prompts_come_along_whatever_its_optimiser(model):
    sibling = published(model, "dpcore", optimizer="sgd", **QUICK)
    sibling.predict(BATCH)
    taken = with_weights_of(model, published(model, "dpcore").state, sibling.state)
    torch.testing.assert_close(taken.tensors, sibling.state.tensors)


def test_sar_takes_the_gradient_uphill_of_its_sure_frames(model, network, images):
    values, limit = norm_values(network.blocks[:3]), 0.4 * math.log(4)
    first = entropies(network(images))
    sure = first < limit
    assert 0 < sure.sum() < len(sure)
    slope = gradient(first[sure].mean(), values)
    nn.utils.vector_to_parameters(torch.cat(values).detach() + 0.05 * slope / slope.norm(), values)
    second = entropies(network(images[sure]))
    expected = gradient(second[second < limit].mean(), values)
    assert close(stepped(model, "sar")["momentum"], expected)


def test_sar_resets_when_its_loss_collapses(model):
    stream = published(model, "sar", learning_rate=0.05)
    distances = [stream.predict(BATCH) and stream.stats.distance for _ in range(40)]
    assert distances[0] > 0
    assert 0 in distances


@pytest.mark.parametrize(
    ("method", "resetting"), [("sar", {"sar_reset_loss": 10}), ("rdumb", {"rdumb_reset_steps": 1})]
)
def test_a_reset_under_the_guard_goes_all_the_way_to_the_source(model, method, resetting):
    stream = Stream(model, method=method)
    far = stream.state.tensors | {"weights": 1.07 * stream.state.tensors["weights"]}
    stream.state = replace(stream.state, tensors=far)
    assert stream.stats.distance == pytest.approx(0.07)
    stream.change(**resetting)
    stream.predict(BATCH)
    assert (stream.stats.step, stream.stats.distance) == (1, 0)


def test_deyo_weighs_sure_frames_whose_answer_falls_with_their_shapes():
    answers = torch.tensor([[0.95, 0.05], [0.95, 0.05], [0.6, 0.4]]).log()
    broken = torch.tensor([[0.45, 0.55], [0.8, 0.2], [0.1, 0.9]]).log()
    # exp(0.4 ln 2 − 0.19852) + exp(0.5)
    assert deyo.frame_weights(
        TASKS["classification"], answers, broken, Settings()
    ).tolist() == pytest.approx([2.73065, 0, 0], abs=1e-4)
    tiles = torch.arange(16).view(1, 1, 4, 4)
    assert torch.equal(deyo.shuffle_tiles(tiles, torch.arange(16).flip(0)[None]), 15 - tiles)


def test_roid_weighs_by_diversity_and_certainty_and_leans_to_the_batch():
    answers = torch.tensor([[0.9, 0.1], [0.5, 0.5], [0.1, 0.9]]).log()
    weighting = roid.frame_weights(answers, torch.tensor([1.0, 0.0]), Settings())
    assert weighting.tolist() == pytest.approx([0, 0, math.e**3 / 3])
    assert roid.frame_weights(answers[[0, 0]], torch.ones(2), Settings()).tolist() == [0.5, 0.5]
    assert roid.soft_likelihood_ratio(answers)[0] == pytest.approx(-0.8 * math.log(9), abs=1e-4)
    # The prior (3/4, 1/4), smoothed by 1/2 ÷ 3/4, is (17/12, 11/12).
    leaning = roid.ROID().corrected(torch.tensor([[1 + math.log(3), 1.0]] * 2))
    assert leaning[0].tolist() == pytest.approx([(1 + math.log(3)) * 17 / 14, 11 / 14])


def test_roid_returns_a_hundredth_to_the_source(model):
    stream, source = published(model, "roid", learning_rate=0), model.source.values
    stream.state = replace(stream.state, tensors=stream.state.tensors | {"weights": source + 1})
    stream.predict(BATCH)
    assert close(stream.state.tensors["weights"], source + 0.99)


def test_rem_drops_the_most_attended_tokens_and_ranks_entropies(model, network, images):
    tokens = network._pos_embed(network.patch_embed(images))
    last = network.blocks[-1]
    q, k, _ = (
        last.attn.qkv(last.norm1(network.blocks[:-1](tokens))).view(16, 17, 3, 2, 16).unbind(2)
    )
    attention = (torch.einsum("bhd,bthd->bht", q[:, 0], k) / 4).softmax(2).mean(1)[:, 1:]
    views = []
    for kept in (16, 14, 12):
        rows = [
            torch.cat([t[:1], t[1:][a.argsort()[:kept]]])
            for t, a in zip(tokens, attention, strict=True)
        ]
        views.append(network.head(network.norm(network.blocks(torch.stack(rows)))[:, 0]))
    loss = sum(
        nn.functional.cross_entropy(views[hard], views[easy].softmax(1).detach())
        + (entropies(views[easy]) - entropies(views[hard]).detach()).relu().mean()
        for easy, hard in [(0, 1), (0, 2), (1, 2)]
    )
    expected = gradient(loss, norm_values(network.blocks[:3]))
    assert close(stepped(model, "rem")["momentum"], 0.1 * expected)


def test_rdumb_skips_unsure_and_usual_frames_and_resets_at_the_thousandth_batch(model):
    answers = torch.tensor([[0.05, 0.95], [0.95, 0.05], [0.3, 0.7]]).log()
    weighting = rdumb.frame_weights(answers, torch.tensor([1.0, 0.0]), Settings())
    assert weighting.tolist() == pytest.approx([1.08193, 0, 0], abs=1e-4)  # exp(0.4 ln 2 − 0.19852)
    stream = published(model, "rdumb")
    stream.state = replace(
        stream.state, tensors=stream.state.tensors | {"age": torch.tensor(998.0)}
    )
    assert [stream.predict(BATCH) and stream.stats.distance > 0 for _ in range(2)] == [
        True,
        False,
    ]


def test_cotta_trains_all_weights_restores_a_few_and_averages_its_teacher(model, network):
    source, tensors = whole_source(model), stepped(model, "cotta", learning_rate=1, weight_decay=1)
    assert len(source) == sum(p.numel() for p in network.parameters())
    restored = tensors["weights"] == source
    assert restored.float().mean().item() == pytest.approx(0.001, rel=0.5)
    expected = 0.999 * source + 0.001 * tensors["weights"]
    assert torch.allclose(tensors["teacher"][~restored], expected[~restored], atol=1e-6)


@pytest.mark.parametrize(("sharpness", "passes"), [(1, 2 + 32), (1000, 2)])
def test_cotta_augments_only_when_the_source_is_unsure(device, sharpness, passes):
    checkpoint = tiny_checkpoint("vit")
    checkpoint.network.head.weight.data *= sharpness
    stream = published(Model(checkpoint, device, "fp32"), "cotta")
    stream.predict(BATCH)
    assert stream.stats.forward_passes == 16 * passes + 4  # a quarter is watched


def test_a_whole_models_stats_make_no_copy_of_its_weights(device):
    checkpoint = tiny_checkpoint("vit")
    checkpoint.network.unused = nn.Parameter(torch.ones(4_000_000))
    stream = published(Model(checkpoint, device, "fp32"), "cotta")
    teacher = 1.5 * stream.state.tensors["teacher"]
    stream.state = replace(stream.state, tensors=stream.state.tensors | {"teacher": teacher})

    def largest_allocation():
        with torch.profiler.profile(profile_memory=True) as profile:
            assert stream.stats.distance == pytest.approx(0.5)
        return max(event.self_cpu_memory_usage for event in profile.events())

    assert largest_allocation() < teacher.nbytes / 4
    assert largest_allocation() < 1000  # the same weights aren't measured again


@pytest.mark.parametrize("method", ["cotta", "petal", "vida", "continual-mae"])
def test_the_servers_bound_on_a_whole_models_state_covers_what_a_method_adds(model, method):
    held = tensor_bytes(Stream(model, method=method, optimizer="adam").state.tensors)
    assert held - 8 <= Memory(model, Options(), 0).whole_state_bytes  # less two single numbers


def test_rotta_keeps_its_memory_balanced_and_fresh():
    free, item = rotta.MemoryItem(0, 0), rotta.MemoryItem
    memory = [item(0, 0.1, 5)] * 31 + [item(0, 0.1, 200)] + [free] * 32
    assert rotta.slot_for(item(1, 0.9), memory, classes=2) == 32  # its class has room
    assert rotta.slot_for(item(0, 0.1), memory, classes=2) == 31  # the oldest of its own goes
    assert rotta.slot_for(item(0, 0.9), memory, classes=2) is None  # 0.5 + 0.9 > 0.96 + 0.1


def test_rotta_updates_its_teacher_once_in_64_frames(model):
    stream = published(model, "rotta")
    moved = [stream.predict(scenes(16, 16 * n)) and stream.stats.distance > 0 for n in range(4)]
    assert moved == [False, False, False, True]
    footage = read_snapshot(model, write_snapshot(model, stream.state, frames=False)).tensors
    assert stream.state.tensors["frames"].any()
    assert not footage["frames"].any()


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("method", BASELINES)
def test_a_restored_baseline_goes_on_as_it_would_have(model, method, guard, tmp_path, request):
    if method == "tca":
        model = request.getfixturevalue("load")(
            request.getfixturevalue("clip_folder"), labels=NAMES
        )
    frozen = {name: tensor.clone() for name, tensor in model.backend.network.state_dict().items()}
    first, second = Stream(model, method=method, guard=guard, **QUICK), Stream(model)
    first.predict(scenes(60))
    first.save(tmp_path / "snapshot")
    second.restore(tmp_path / "snapshot")
    assert first.predict(scenes(32, 60)) == second.predict(scenes(32, 60))
    assert first.stats == second.stats
    assert first.stats.rejected_updates == 0
    torch.testing.assert_close(model.backend.network.state_dict(), frozen, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["resnet", "segmenter"])
def test_a_baseline_runs_on_other_models_or_says_why_not(tiny, kind):
    model, refused = load_model(tiny[kind]), []
    for method in BASELINES:
        try:
            stream = published(model, method)
        except SettingsError:
            refused.append(method)
        else:
            stream.predict(scenes(4))
            assert stream.state.step == 1
    for_vits = ["rem", "vida", "continual-mae", "dpcore", "paid", "tca"]
    for_classifiers = ["roid", "rdumb", "cotta", "rotta", "petal", "vdp", "spa"]
    assert set(refused) == set(for_vits if kind == "resnet" else for_vits + for_classifiers)
    assert refused == list(refused_methods(model))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
@pytest.mark.parametrize("method", BASELINES[BASELINES.index("petal") :])
def test_a_later_baseline_learns_from_single_frames_in_any_precision(
    tiny, clip_folder, method, precision
):
    folder, labels = (clip_folder, NAMES) if method == "tca" else (tiny["vit"], None)
    model = load_model(folder, labels=labels, device="cpu", precision=precision)
    stream = published(model, method, **QUICK)
    for frame in scenes(2):
        stream.predict([frame])
    assert (stream.stats.step, stream.stats.rejected_updates) == (2, 0)
    assert not torch.equal(stream.state.tensors["weights"], stream.state.groups.source)
    assert stream.stats.forward_passes + stream.stats.backward_passes <= 2 * (
        stream.stats.step_cost + 1  # for the frozen model, which watches
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_whole_models_step_is_the_same_in_chunks(vit, monkeypatch, optimizer):
    def learned():
        stream = Stream(vit, method="cotta", optimizer=optimizer, cotta_augmentations=1)
        stream.predict(scenes(4))
        return stream.state.tensors

    whole = learned()
    monkeypatch.setattr("m2a.adapt.chunks.CHUNK", 1000)
    torch.testing.assert_close(learned(), whole)
