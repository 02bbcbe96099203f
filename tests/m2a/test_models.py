import json
import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
import timm
import torch
from torch import nn

from m2a import Model, Stream, load_model
from m2a.errors import ModelError
from m2a.frames import Frames
from m2a.media import read_image
from m2a.models.backends.base import Pass
from m2a.models.backends.norm_layers import early_norms, find_norms
from m2a.models.checkpoint import Checkpoint
from m2a.models.hardware import copies_without_blocking, image_layout
from m2a.models.loading import DEFAULT_MODEL
from m2a.models.networks import architecture_of, create_network
from m2a.models.passes import Shown, infer, run_sync
from m2a.models.preprocessing import Preprocessing
from tests.support.damage import damaged_trees
from tests.support.models import frozen_logits, scaled_norms, tiny_checkpoint
from tests.support.processes import ROOT
from tests.support.scenes import scene, scenes

SMALL = Preprocessing((64, 64), (0.5,) * 3, (0.5,) * 3)


def as_model(network, device="cpu"):
    return Model(Checkpoint("own", "classification", list("abc"), SMALL, network), device, "fp32")


def test_the_default_model_agrees_with_transformers(load, data):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    model = load()
    paths = [next((data / "imagenet/n01440764").iterdir()), data / "formats/progressive.jpg"]
    photos = [read_image(path) for path in paths]
    inputs = AutoImageProcessor.from_pretrained(DEFAULT_MODEL)(photos, return_tensors="pt")
    with torch.no_grad():
        expected = AutoModelForImageClassification.from_pretrained(DEFAULT_MODEL)(**inputs).logits
    assert torch.allclose(frozen_logits(model, inputs["pixel_values"]), expected, atol=1e-3)
    ours = model.backend.normalise(
        torch.stack([model.preprocessing.frame(photo) for photo in photos])
    )
    assert torch.allclose(ours.cpu(), inputs["pixel_values"], atol=2.1 * 2 / 255)  # resizers differ
    assert model.backend.norms.early == 27_648
    assert Stream(model).predict(paths[:1])[0].label.startswith("tench")


def test_a_timm_model_gets_its_own_preprocessing_and_labels(data):
    model = load_model("timm/resnet18.a1_in1k")
    assert (model.preprocessing.crop, model.preprocessing.mean) == (0.95, (0.485, 0.456, 0.406))
    photo = next((data / "imagenet/n01440764").iterdir())
    assert Stream(model).predict([photo])[0].label.startswith("tench")


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("vit_large_patch16_224", {"img_size": 64, "embed_dim": 32}),
        ("resnext50_32x4d", {"layers": [1, 1, 1, 1]}),
        ("wide_resnet50_2", {"layers": [1, 1, 1, 1]}),
        ("convnext_atto", {}),
        ("convnext_base", {"depths": [1, 1, 1, 1], "dims": [8, 8, 16, 16]}),
        ("resnet50_gn", {"layers": [1, 1, 1, 1]}),
    ],
)
def test_each_family_of_networks_answers_as_timm_does_and_adapts(device, architecture, arguments):
    network, images = create_network(architecture, arguments, 3).eval(), torch.randn(2, 3, 64, 64)
    expected = network(images)
    model = as_model(network, device)
    assert torch.allclose(frozen_logits(model, images), expected, atol=1e-5)
    assert 0 < model.backend.norms.early < len(model.source.values)
    stream = Stream(model, guard=False)
    stream.predict(scenes(4))
    assert stream.stats.distance > 0

    images = images.to(model.device)
    jobs = [
        Pass([images[:1]], model.source),
        Pass([images[1:]], scaled_norms(model, 1.1)),
    ]
    if not model.has_batch_norm:
        for job, shared in zip(jobs, model.backend.run(jobs), strict=True):
            assert torch.allclose(
                shared.logits[0], model.backend.run([job])[0].logits[0], atol=1e-5
            )


@pytest.mark.parametrize(
    ("architecture", "first_late"),
    [
        ("vit_tiny_patch16_224", "blocks.9.norm1"),
        ("resnet18", "layer4.0.bn1"),
        ("convnext_atto", "stages.3.downsample.0"),
        ("swin_tiny_patch4_window7_224", "layers.3.downsample.norm"),
        ("regnety_002", "s4.b1.conv1.bn"),
        ("densenet121", "features.transition3.norm"),
        ("hrnet_w18_small", "transition3.3.0.1"),
    ],
)
def test_early_norms_end_before_the_last_stage_or_quarter(architecture, first_late):
    network = timm.create_model(architecture)
    norms = list(find_norms(network))
    assert early_norms(network) == norms[: norms.index(first_late)]


@pytest.mark.parametrize(("norms", "early"), [(8, 6), (2, 1), (1, 1)])
def test_a_network_of_unknown_layout_trains_three_quarters_of_its_norms(device, norms, early):
    layers = [nn.GroupNorm(1, 3) for _ in range(norms)]
    model = as_model(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), device)
    for setting, trained in (("early", early), ("all", norms)):
        stream = Stream(model, layers=setting)
        stream.predict(scenes(4))
        assert (stream.stats.trained_values, stream.stats.distance > 0) == (6 * trained, True)


@pytest.mark.parametrize("kind", ["vit", "resnet", "segmenter"])
def test_features_are_what_the_head_reads(device, kind):
    model, network = Model(tiny_checkpoint(kind), device, "fp32"), tiny_checkpoint(kind).network
    shape = (30, 3, *model.preprocessing.size)  # more than one pass
    frames = torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).byte()
    output = run_sync(model, infer(model, Shown(Frames.of(frames), model.source), features=True))
    expected = architecture_of(model.task.name).features(
        network.to(model.device), model.backend.normalise(frames)
    )
    assert torch.allclose(output.features, expected, atol=1e-4)
    assert torch.allclose(
        architecture_of(model.task.name).head(network)(output.features), output.logits, atol=1e-4
    )


def test_a_users_own_state_dict_loads_out_of_its_wrappers(device, tmp_path):
    network = timm.create_model("resnet10t", num_classes=3).eval()
    tensors = {f"module.{key}": tensor for key, tensor in network.state_dict().items()}
    torch.save({"model": tensors, "epoch": 3}, tmp_path / "own.pt")
    model = load_model(
        "resnet10t",
        weights=tmp_path / "own.pt",
        labels=list("xyz"),
        size=(64, 64),
        precision="fp32",
        device=device,
    )
    images = torch.randn(1, 3, 64, 64)
    assert torch.allclose(frozen_logits(model, images), network(images), atol=1e-5)
    assert Stream(model).predict([scene(0)])[0].label in "xyz"


def test_a_pickled_module_is_never_unpickled(tmp_path):
    torch.save(nn.Linear(1, 1), tmp_path / "own.pt")
    with pytest.raises(ModelError, match="never unpickled"):
        load_model("resnet18", weights=tmp_path / "own.pt")


def test_a_value_that_fails_only_in_a_pass_is_refused():
    with pytest.raises(ModelError, match=r"wrong value in its config.*eps"):
        as_model(nn.Sequential(nn.GroupNorm(1, 3, eps="1e-6")))


def test_a_model_with_nothing_to_adapt_is_refused():
    with pytest.raises(ModelError, match="nothing to adapt"):
        as_model(nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 3)))


@pytest.mark.parametrize(
    ("name", "without_blocking", "layout"),
    [
        ("cpu", False, torch.channels_last),
        ("cuda:1", True, torch.channels_last),
        ("mps", False, torch.contiguous_format),
    ],
)
def test_apples_gpu_is_spared_what_torch_gets_wrong_there(name, without_blocking, layout):
    device = torch.device(name)
    assert (copies_without_blocking(device), image_layout(device)) == (without_blocking, layout)


def test_nothing_makes_those_choices_without_asking_the_device():
    choice = re.compile(r"non_blocking=True|torch\.channels_last")
    found = {path.name for path in (ROOT / "m2a").rglob("*.py") if choice.search(path.read_text())}
    assert found == {"hardware.py", "base.py"}


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_a_saved_model_follows_the_umask(tmp_path, umask, mode):
    before = os.umask(umask)
    try:
        tiny_checkpoint("vit").save(tmp_path)
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [mode] * 3


@contextmanager
def without_roots_rights():
    before = os.geteuid()
    os.seteuid(before or 10001)
    try:
        yield
    finally:
        os.seteuid(before)


@pytest.mark.parametrize("closed", ["model.safetensors", "config.json", "."])
def test_a_model_that_this_user_may_not_read_says_so(tiny, tmp_path, monkeypatch, closed):
    shutil.copytree(tiny["vit"], tmp_path / "tank")
    monkeypatch.chdir(tmp_path)  # since another user can't pass through the folders above
    for path in (tmp_path, Path("tank"), *Path("tank").iterdir()):
        path.chmod(0o755)
    Path("tank", closed).chmod(0)
    with without_roots_rights(), pytest.raises(ModelError, match=r"not read tank.*chmod -R a\+rX"):
        load_model("tank")


def test_a_config_with_any_value_wrong_loads_or_gets_one_line(device, tiny, tmp_path):
    folder = shutil.copytree(tiny["vit"], tmp_path / "tank")
    config, lines = json.loads((folder / "config.json").read_bytes()), []
    for damaged in damaged_trees(config):
        (folder / "config.json").write_text(json.dumps(damaged))
        try:
            load_model(folder, device=device)
        except ModelError as error:
            lines.append(str(error))
    assert [line for line in lines if "\n" in line] == []
    assert any("config.json is damaged (labels: Field required)" in line for line in lines)


@pytest.mark.parametrize("content", ["", '{"format": "m2a-mo', "[]", "null"])
def test_a_config_that_is_no_json_object_is_named(tmp_path, content):
    (tmp_path / "config.json").write_text(content)
    with pytest.raises(ModelError, match=r"config\.json is damaged"):
        load_model(tmp_path)
