"""DPCore and PAID, which align features to the source's, and SPA, which aligns its views."""

import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call

from m2a import Stream, load_model
from m2a.adapt.baselines import dpcore, paid, spa
from m2a.errors import SettingsError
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
)
from tests.support.processes import Server, forked
from tests.support.scenes import murky_scenes, scenes, write_class_folders

MURKY = murky_scenes(16)


def misalignment(model, features):
    source = model.calibration.features
    mean, std = features.new_tensor([source.mean, source.std])
    return (features.mean(0) - mean).norm() + (features.std(0) - std).norm()


def prompted(network, images, prompt):
    tokens = network._pos_embed(network.patch_embed(images))
    tokens = torch.cat([tokens[:, :1], prompt.view(1, 8, 32).expand(16, 8, 32), tokens[:, 1:]], 1)
    return network.norm(network.blocks(tokens))[:, 0]


def learned_prompt(model, network, start, steps):
    prompt, images = (
        start.clone().requires_grad_(),
        model.backend.normalise(frames_of(model, MURKY)),
    )
    optimizer = torch.optim.AdamW([prompt], lr=0.1, weight_decay=0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        misalignment(model, prompted(network, images, prompt)).backward()
        optimizer.step()
    return prompt.detach()


def test_dpcore_learns_a_prompt_for_a_new_domain_and_answers_with_it(model, network):
    stream = published(model, "dpcore", dpcore_new_steps=3)
    images = model.backend.normalise(frames_of(model, MURKY))
    assert close(confidences(stream, MURKY), network(images).softmax(1).amax(1).cpu())
    stream.predict(MURKY)
    tensors, plain = stream.state.tensors, network.forward_features(images)[:, 0]
    prompt = learned_prompt(model, network, stream.state.groups.source, 3)
    assert torch.allclose(tensors["prompts"][0], prompt, atol=2e-3)
    assert close(tensors["keys"][0], torch.stack([plain.mean(0), plain.std(0)]))
    expected = network.head(prompted(network, images, tensors["prompts"][0])).softmax(1).amax(1)
    assert close(confidences(stream, MURKY), expected.cpu())


def test_dpcore_refines_a_blend_where_that_helps_enough(model, network):
    stream = published(model, "dpcore", dpcore_new_steps=3, dpcore_known_ratio=0.0)
    stream.predict(MURKY)
    stream.predict(BATCH)
    before = stream.state.tensors
    assert before["held"].sum() == 2
    # The murky frames are at distance 0 from their own entry.
    far = (before["keys"][0] - before["keys"][1]).norm(dim=1).sum()
    other = 1 / (1 + (far / 3).exp())
    shares = torch.stack([1 - other, other])[:, None]
    stream.change(dpcore_known_ratio=2.0)
    stream.predict(MURKY)
    after, prompts = stream.state.tensors, before["prompts"][:2]
    refined = learned_prompt(model, network, (shares * prompts).sum(0), 1)
    assert after["held"].sum() == 2
    assert torch.allclose(after["weights"], refined, atol=2e-3)
    assert close(after["prompts"][:2], prompts + 0.999 * shares * (after["weights"] - prompts))


def test_a_full_coreset_gives_up_its_nearest_entry_and_the_guard_leaves_prompts_whole(model):
    stream = Stream(model, method="dpcore", dpcore_new_steps=1, dpcore_known_ratio=0.0)
    keys = stream.state.tensors["keys"] + 100
    keys[7] = 0
    give(stream, keys=keys, held=torch.ones(dpcore.CAPACITY, dtype=torch.bool))
    stream.predict(BATCH)
    tensors = stream.state.tensors
    assert tensors["prompts"].any(1).nonzero().tolist() == [[7]]
    assert torch.equal(tensors["weights"], tensors["prompts"][7])


@pytest.mark.parametrize("frames", [12, 40])  # in one pass, and in slices
def test_paid_aligns_features_by_reflecting_and_rescaling_rows(model, network, frames):
    stream, batch = published(model, "paid", optimizer="sgd"), scenes(frames, 100)
    assert close(confidences(stream), confidences(published(model, "source")))
    weights, leaves = shaken_groups(stream, *stream.state.groups.shapes, by=0.02)
    groups, changed = dict(zip(stream.state.groups.shapes, leaves, strict=True)), {}
    for name in paid.LAYERS:
        for block in range(3):
            path = f"blocks.{block}.{'mlp' if 'fc' in name else 'attn'}.{name}.weight"
            mirrors = groups[f"{name}_mirrors"][block]
            parts = list(F.normalize(network.get_parameter(path)).chunk(len(mirrors)))
            for place, own in enumerate(mirrors):
                for u in own:
                    parts[place] = parts[place] - 2 * torch.outer(parts[place] @ u, u) / u.dot(u)
            changed[path] = groups[f"{name}_lengths"][block][:, None] * torch.cat(parts)
    network.head = torch.nn.Identity()
    features = functional_call(network, changed, model.backend.normalise(frames_of(model, batch)))
    give(stream, weights=weights)
    stream.predict(batch)
    assert mirrors.shape == (1, 14, 128)
    assert close(stream.state.tensors["momentum"], gradient(misalignment(model, features), leaves))


def test_spa_removes_low_frequencies_in_opposite_pairs():
    images = torch.randn(50, 3, 30, 40, generator=torch.Generator().manual_seed(0))
    view = spa.without_low_frequencies(images, 0.2, torch.Generator().manual_seed(0))
    kept = torch.fft.fftshift(torch.fft.fft2(view) / torch.fft.fft2(images), (2, 3))
    gone = kept.abs() < 0.01
    assert ((kept - 1).abs() < 0.01).logical_xor(gone).all()
    middle = gone[..., 13:18, 17:24]
    assert middle.sum() == gone.sum()
    assert middle.float().mean().item() == pytest.approx(0.2, abs=0.03)


def test_spa_teaches_its_less_confident_views_and_moves_the_noise_uphill(model, network):
    stream, frames = published(model, "spa"), frames_of(model)
    weights, (predictor, levels) = shaken_groups(stream, "predictor", "noise", by=0.02)
    give(stream, weights=weights)
    random, pixels = stream.state.random(), frames / 127.5 - 1
    dull = spa.without_low_frequencies(pixels, 0.2, random).to(model.device)
    noise = torch.randn(3, 32, 32, generator=random).to(model.device)
    share = levels.square().repeat_interleave(8, 0).repeat_interleave(8, 1)
    noisy = ((1 - share) * pixels.to(model.device) + share * noise).clamp(-1, 1)
    target, loss = network(model.backend.normalise(frames)).softmax(1).detach(), 0
    for view in (dull, noisy):
        features = network.forward_features(model.backend.normalise(127.5 * (view + 1)))[:, 0]
        guess = network.head(features @ predictor.T).log_softmax(1)
        chosen = target.amax(1) > guess.exp().amax(1)
        assert 0 < chosen.sum() < 16
        loss = loss + F.kl_div(guess[chosen], target[chosen], reduction="batchmean")
    of_levels, of_predictor, *of_norms = torch.autograd.grad(
        loss, [levels, predictor, *norm_values(network)]
    )
    stream.predict(BATCH)
    after, uphill = groups_of(stream), levels + of_levels
    assert close(model.source.values[:384] - after["early_norms"], 0.01 * torch.cat(of_norms)[:384])
    assert close(predictor - after["predictor"], 0.05 * of_predictor)
    assert close(after["noise"], (uphill * (0.4 / uphill.square().mean()).sqrt()).clamp(-1, 1))


@pytest.mark.parametrize("method", ["dpcore", "paid"])
def test_features_of_other_weights_or_none_are_refused_with_the_command(tiny, method):
    for calibration in (None, tiny["vit"] / "calibration.json"):
        model = load_model(tiny["retrained"], calibration=calibration)
        with pytest.raises(SettingsError, match=f"m2a calibrate .* --model {tiny['retrained']}"):
            Stream(model, method=method)


def test_calibrate_records_the_features_and_a_save_outlasts_their_loss(tiny, tmp_path):
    folder = shutil.copytree(tiny["retrained"], tmp_path / "model")
    clean = write_class_folders(tmp_path / "clean", ["cod", "eel"])
    done = forked("m2a", "calibrate", clean, "--model", folder, "--overwrite")
    assert done.returncode == 0, done.stderr
    model, file = load_model(folder, device="cpu", precision="fp32"), folder / "calibration.json"
    images = model.backend.normalise(frames_of(model, sorted(clean.glob("*/*"))))
    features = model.backend.forward(images, model.source)[0].features
    assert json.loads(file.read_text())["features"]["std"] == pytest.approx(
        features.std(0).tolist(), abs=0.02
    )

    with Server(folder, tmp_path / "state", "--method", "paid").ready() as server:
        server.stream("tank").predict(scenes(4))
        learned = server.stream("tank").state()
        server.stop(15)
    file.rename(tmp_path / "aside.json")
    with Server(folder, tmp_path / "state").ready() as server:
        assert "m2a calibrate" in server.http.get("/model").json()["refused_methods"]["paid"]
        server.stream("tank").predict(scenes(4))
        assert "m2a calibrate" in server.logged("store failure")[0]["problem"]
        server.stop(15)
    with Server(
        folder, tmp_path / "state", "--calibration", tmp_path / "aside.json"
    ).ready() as server:
        assert server.stream("tank").state()["distance"] == learned["distance"] > 0
    with Server(tiny["resnet"], tmp_path / "state").ready() as server:  # which can't run it at all
        assert server.stream("tank").ok("GET", "/settings")["method"] == "m2a"
        assert "needs a ViT" in server.logged("a stream goes on with m2a")[0]["reason"]
