"""Weights as users have them, and what they are told when something is wrong."""

import json
import os
import shutil
import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
import transformers
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from m2a import M2AError, Stream, load_model
from m2a.errors import ModelError, SettingsError
from m2a.models.preprocessing import IMAGENET
from tests.support.libraries import LABELS, save_transformers
from tests.support.models import frozen_logits
from tests.support.scenes import murky_scenes, scene

AS_IMAGENET = {"mean": IMAGENET.mean, "std": IMAGENET.std}


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return shutil.copy, (__file__, os.fspath(self.path))


def under(prefix, tensors):
    return {prefix + key: tensor for key, tensor in tensors.items()}


def zeroed(tensors):
    return {key: torch.zeros_like(tensor) for key, tensor in tensors.items()}


SAVED_AS = {
    "lightning": lambda t: {
        "epoch": 3,
        "state_dict": under("net.", t) | {"criterion.weight": torch.ones(3)},
        "optimizer_states": [{"state": {0: {"exp_avg": torch.ones(2)}}}],
        "hyper_parameters": {"data": Path("tank")},
    },
    "beside its arguments": lambda t: {
        "args": Namespace(lr=0.1),
        "best": np.float64(0.9),
        "history": defaultdict(list, loss=[np.zeros(2)]),
        "model_state_dict": t,
    },
    "beside an average": lambda t: {"model_ema": zeroed(t), "model": t},
    "compiled and parallel": lambda t: under("module._orig_mod.", t),
    "deeply nested": lambda t: {"run": {"best": {"student": under("backbone.model.", t)}}},
    "in a tuple": lambda t: (t, 12),
    "in half precision": lambda t: {k: v.half() if v.ndim else v for k, v in t.items()},
}


@pytest.fixture(scope="module")
def trained():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval()


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_checkpoint_loads_however_a_script_saved_it(load, trained, tmp_path, way):
    torch.save(SAVED_AS[way](trained.state_dict()), tmp_path / "last.ckpt")
    model = load("test_resnet", weights=tmp_path / "last.ckpt", size=64, **AS_IMAGENET)
    images = torch.randn(2, 3, 64, 64)
    tolerance = 1e-2 if "half" in way else 1e-5
    assert torch.allclose(frozen_logits(model, images), trained(images), atol=tolerance)


def test_nothing_that_a_checkpoint_names_is_run(load, trained, tmp_path):
    torch.save({"model": trained.state_dict(), "x": Trap(tmp_path / "ran")}, tmp_path / "own.pt")
    assert len(load("test_resnet", weights=tmp_path / "own.pt", **AS_IMAGENET).labels) == 3
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["test_vit", "torchvision/shufflenet_v2_x0_5"])
def test_weights_that_dont_fit_show_both_sides_keys(load, trained, tmp_path, name):
    torch.save(trained.state_dict(), tmp_path / "own.pt")
    with pytest.raises(ModelError, match=r"it has 'conv1.*\] and \d+ more, where .* expects '\w+"):
        load(name, weights=tmp_path / "own.pt")


def test_a_transformers_architecture_takes_own_weights_with_other_classes(load, tmp_path):
    folder = save_transformers("convnext", tmp_path / "base")
    config = transformers.AutoConfig.from_pretrained(folder, num_labels=7)
    network = transformers.AutoModelForImageClassification.from_config(config).eval()
    torch.save({"state_dict": under("model.", network.state_dict())}, tmp_path / "last.ckpt")
    model, images = load(folder, weights=tmp_path / "last.ckpt"), torch.randn(2, 3, 64, 64)
    assert torch.allclose(frozen_logits(model, images), network(images).logits, atol=1e-5)
    assert load(network, size=64, **AS_IMAGENET).fingerprint == model.fingerprint


def test_remote_code_is_never_run(load, tmp_path):
    folder = save_transformers("swin", tmp_path)
    (folder / "own.py").write_text(f"open({os.fspath(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_bytes())
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Net"}
    (folder / "config.json").write_text(json.dumps(config))
    assert load(folder).labels == LABELS
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(ModelError, match="remote code is never run"):
        load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_missing_head_isnt_left_random(load, tmp_path):
    file = save_transformers("swin", tmp_path) / "model.safetensors"
    save_file({k: t for k, t in load_file(file).items() if "classifier" not in k}, file)
    with pytest.raises(ModelError, match=r"lacks 2 .*classifier"):
        load(tmp_path)


@pytest.mark.parametrize("kind", ["vit", "swin"])
def test_missing_preprocessing_is_a_warning_unless_it_is_given(load, tmp_path, recwarn, kind):
    (save_transformers(kind, tmp_path) / "preprocessor_config.json").unlink()
    load(tmp_path, **AS_IMAGENET)
    assert not [warning for warning in recwarn if "image processor" in str(warning.message)]
    with pytest.warns(UserWarning, match="no image processor, so frames are taken at 64 × 64"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"name": None}, "name must be"),
        ({"weights": 3}, "weights must be"),
        ({"labels": "abcd"}, "labels must be"),
        ({"task": "counting"}, "task must be"),
        ({"task": "detection"}, "not for detection"),
        ({"size": "big"}, "size must be"),
        ({"mean": 0.5}, "mean must be"),
        ({"crop": "yes"}, "crop must be"),
        ({"image_size": 32}, "unknown argument 'image_size'"),
        ({"calibration": 3}, "calibration must be"),
        ({"device": []}, "device"),
        ({"precision": []}, "precision"),
    ],
)
def test_a_wrong_argument_is_named(tiny, arguments, named):
    with pytest.raises(M2AError, match=named):
        load_model(**{"name": tiny["vit"]} | arguments)


@pytest.mark.parametrize(
    ("package", "extra"), [("transformers", "transformers"), ("onnxruntime", "onnx")]
)
def test_a_missing_extra_is_named(load, tiny, monkeypatch, package, extra):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModelError, match=rf"^[^\n]*pip install 'm2a\[{extra}\]'$"):
        load(tiny["detector"] if extra == "transformers" else "own.onnx")


def test_a_module_without_norm_layers_is_served_without_learning(load):
    network = nn.Sequential(nn.Conv2d(3, 4, 8), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    stream = Stream(load(network, size=32, **AS_IMAGENET))
    assert len(stream.predict(murky_scenes(8))) == 8
    assert (stream.stats.step, "doesn't learn" in stream.stats.guard.explanation) == (0, True)


def brightest_colour(path, shape, kind=TensorProto.FLOAT, softmax=False):
    """A classifier whose logits are a frame's mean red, green and blue."""
    axes = numpy_helper.from_array(np.array([1, 2] if shape[3] == 3 else [2, 3]), "axes")
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats", "axes"], ["logits"], keepdims=0),
        helper.make_node("Softmax" if softmax else "Identity", ["logits"], ["y"]),
    ]
    inputs = [helper.make_tensor_value_info("x", kind, shape)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, [shape[0], 3])]
    graph = helper.make_graph(nodes, "colour", inputs, outputs, [axes])
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path
    )
    return path


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (["n", 3, "h", "w"], {}),
        ([2, 3, 32, 32], {"softmax": True}),
        ([1, 32, 32, 3], {"kind": TensorProto.FLOAT16}),
        (["n", 32, 32, 3], {"kind": TensorProto.UINT8}),
    ],
)
def test_an_onnx_classifier_answers_alike_in_any_layout(load, tmp_path, shape, options):
    file = brightest_colour(tmp_path / "colour.onnx", shape, **options)
    model = load(file, size=32, mean=(0, 0, 0), std=(1 / 255,) * 3, labels=list("rgb"))
    frames = [Image.new("RGB", (32, 32), colour) for colour in [(2, 1, 0), (0, 2, 1), (1, 0, 2)]]
    answers = Stream(model).predict(frames, adapt=False)
    assert [answer.label for answer in answers] == list("rgb")
    assert [answer.confidence for answer in answers] == pytest.approx([0.6652] * 3, abs=1e-3)


def test_an_onnx_classifier_gets_all_that_needs_no_gradient(load, tmp_path):
    with pytest.warns(UserWarning, match="ONNX file doesn't say"):
        model = load(brightest_colour(tmp_path / "colour.onnx", ["n", 3, 32, 32]))
    stream = Stream(model)
    for start in range(0, 144, 16):
        stream.predict([scene(start + number) for number in range(16)])
    stream.predict(murky_scenes(16))
    stats = stream.stats
    assert (stats.step, stats.trained_values, stats.backward_passes) == (0, 0, 0)
    assert stats.equaliser.contrast < 0.5
    assert stats.drift > 0
    assert stream.state.stages.by_name["temporal_smoothing"].frames == 160
    assert (stats.guard.verdict, "doesn't learn" in stats.guard.explanation) == ("healthy", True)
    with pytest.raises(SettingsError, match="needs a model that learns"):
        Stream(model, method="tent")


@pytest.mark.parametrize("content", [b"", b"not a graph"])
def test_a_file_that_isnt_onnx_gets_one_line(load, tmp_path, content):
    (tmp_path / "own.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"^can't load [^\n]*own\.onnx[^\n]*$"):
        load(tmp_path / "own.onnx")
