"""Models as people bring them. Each is wired so that a colour has one right answer."""

import json
import shutil
import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

from m2a import M2AError, Stream
from tests.support.graphs import save_graph
from tests.support.scenes import scenes

pytestmark = pytest.mark.filterwarnings("ignore:.*give .*--")
PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}
SOFTMAX = "scores = Softmax(logits)"


@pytest.fixture
def models(data):
    return data / "awkward/models"


@pytest.fixture
def answer(data):
    def predict(model, colour):
        return Stream(model).predict(data / f"awkward/sets/colours/{colour}.png", adapt=False)[0]

    return predict


def near(label, confidence):
    return label, pytest.approx(confidence, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "arguments", "colour", "label", "confidence"),
    [
        ("one-output.onnx", PLAIN, "red", "1", 0.881),
        ("one-output.onnx", PLAIN, "blue", "0", 0.881),
        ("one-output.onnx", PLAIN | {"labels": ["other", "red"]}, "red", "red", 0.881),
        ("one-output.onnx", PLAIN | {"labels": ["red"]}, "blue", "not red", 0.881),
        ("multi-label", {}, "magenta", "red", 0.953),
        ("uint8-scores.onnx", PLAIN, "red", "0", 0.785),
        ("names.onnx", {}, "red", "red", 0.787),
        ("names.onnx", PLAIN, "blue", "blue", 0.787),
        ("range-255.onnx", {}, "red", "0", 0.787),
        ("label-first.onnx", PLAIN, "red", "0", 0.787),
        ("label-first.onnx", PLAIN, "blue", "2", 0.787),
        ("label-gaps", {"labels": ["red", "green", "blue"]}, "blue", "blue", 0.787),
        ("vit", {"weights": "vit-swapped.safetensors"}, "red", "blue", 0.787),
        ("vit", {"weights": "vit/model.safetensors"}, "red", "red", 0.787),
        ("resnet", {"weights": "ema.safetensors"}, "red", "red", 0.787),
        ("grey.onnx", PLAIN, "dark", "0", 0.881),
        ("grey.onnx", PLAIN, "light", "1", 0.881),
    ],
)
def test_a_colour_gets_its_right_answer(
    load, models, answer, name, arguments, colour, label, confidence
):
    weights = {"weights": models / arguments["weights"]} if "weights" in arguments else {}
    found = answer(load(models / name, **arguments | weights), colour)
    assert (found.label, found.confidence) == near(label, confidence)


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("label-gaps", {}, "id2label names a class 5.*--labels"),
        ("lora", {}, "holds an adapter"),
        ("vit", {"weights": "lora/adapter_model.safetensors"}, "holds an adapter"),
        ("vit", {"mean": (123.7, 116.3, 103.5)}, "give mean from 0 to 1"),
        ("names.onnx", {"std": (58.4, 57.1, 57.4)}, "give std from 0 to 1"),
        ("names.onnx", {"task": "multi-label"}, "is for classification"),
        ("grey.onnx", {"mean": (0.4, 0.5, 0.6), "std": (1, 1, 1)}, "takes grey images"),
    ],
)
def test_what_cant_be_answered_rightly_gets_one_line(load, models, name, arguments, named):
    weights = {"weights": models / arguments["weights"]} if "weights" in arguments else {}
    with pytest.raises(M2AError, match=rf"^[^\n]*{named}[^\n]*$"):
        load(models / name, **arguments | weights)


def changed(folder, into, **config):
    shutil.copytree(folder, into, copy_function=shutil.copyfile, dirs_exist_ok=True)
    into.chmod(0o755)
    before = json.loads((into / "config.json").read_bytes())
    (into / "config.json").write_text(json.dumps(before | config))
    return into


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_a_config_that_misleads_is_refused(load, models, tmp_path, name):
    from_one = {"id2label": {"1": "red", "2": "green", "3": "blue"}, "label2id": None}
    with pytest.raises(M2AError, match="id2label"):
        load(changed(models / name, tmp_path, **from_one))
    with pytest.raises(M2AError, match=r"regression.*--task"):
        load(changed(models / name, tmp_path, problem_type="regression"))
    shutil.copytree(models / "lora", changed(models / name, tmp_path), dirs_exist_ok=True)
    with pytest.raises(M2AError, match="holds an adapter"):
        load(tmp_path)


def test_of_two_prefixed_networks_the_one_that_isnt_an_average_is_taken(
    load, models, answer, tmp_path
):
    own, other = (load_file(models / f"vit{end}.safetensors") for end in ("/model", "-swapped"))
    sets = {"ema_model.": other, "model.": own, "criterion.": {"pos_weight": torch.ones(3)}}
    save_file(
        {p + k: t for p, each in sets.items() for k, t in each.items()}, tmp_path / "w.safetensors"
    )
    assert answer(load(models / "vit", weights=tmp_path / "w.safetensors"), "red").label == "red"
    save_file(own | {"vit.extra.weight": torch.ones(3)}, tmp_path / "w.safetensors")
    with pytest.raises(M2AError, match=r"doesn't fit.*vit\.extra"):
        load(models / "vit", weights=tmp_path / "w.safetensors")


def test_files_that_differ_only_in_their_external_weights_are_two_models(load, models, tmp_path):
    first, second = (Stream(load(models / f"external-{end}/model.onnx", **PLAIN)) for end in "ab")
    first.save(tmp_path / "snapshot")
    with pytest.raises(M2AError, match="the snapshot fits"):
        second.restore(tmp_path / "snapshot")
    first.restore(tmp_path / "snapshot")


def test_a_constants_external_weights_count_too(load, tmp_path):
    fingerprints = set()
    for shift in (1, 2):
        (folder := tmp_path / str(shift)).mkdir()
        body = "shift = Constant<value = float[3] {0, 0, 0}>() scores = Add(logits, shift)"
        graph = onnx.load(save_graph(folder / "m.onnx", "float[n,3] scores", body))
        graph.graph.node[-2].attribute[0].t.CopyFrom(
            onnx.numpy_helper.from_array(np.float32([shift] * 3))
        )
        where = {"location": "w", "size_threshold": 0, "convert_attribute": True}
        onnx.save(graph, folder / "m.onnx", save_as_external_data=True, **where)
        fingerprints.add(load(folder / "m.onnx", **PLAIN).fingerprint)
    assert len(fingerprints) == 2


QUANTISED = """
    scale = Constant<value = float {%f}>()
    zero = Constant<value = %s {%d}>()
    scores = QuantizeLinear(%s, scale, zero)
"""
NAMES = 'scores = ai.onnx.ml.ZipMap<classlabels_strings = ["red", "green", "blue"]>(chances)'
# Its outputs, and how it gets them.
OUTPUTS = {
    "logits in bytes": ("uint8[n,3] scores", QUANTISED % (0.05, "uint8", 128, "logits")),
    "logits in signed bytes": ("int8[n,3] scores", QUANTISED % (0.05, "int8", -20, "logits")),
    "percent": (
        "float[n,3] scores",
        "p = Softmax(logits) all = Constant<value = float {100}>() scores = Mul(p, all)",
    ),
    "logarithms": ("float[n,3] scores", "scores = LogSoftmax(logits)"),
    "halves": ("float16[n,3] scores", "p = Softmax(logits) scores = Cast<to = 10>(p)"),
    "a decision first": (
        "float[n] class_id, float[n,3] logits",
        "best = ArgMax<axis = 1, keepdims = 0>(logits) class_id = Cast<to = 1>(best)",
    ),
    "a quality beside": (
        "float[n,3] logits, float[n] probability",
        "mean = ReduceMean<axes = [1], keepdims = 0>(colour) probability = Sigmoid(mean)",
    ),
    "features first": ("float[n,3] colour, float[n,3] scores", SOFTMAX),
    "features before logits": ("float[n,3] colour, float[n,3] logits", ""),
    "the best one's first": (
        "float[n] best, float[n,3] scores",
        f"{SOFTMAX} best = ReduceMax<axes = [1], keepdims = 0>(scores)",
    ),
}


def on_red(model):
    (found,) = Stream(model).predict(Image.new("RGB", (32, 32), "red"), adapt=False)
    return found.label, found.confidence


@pytest.mark.parametrize("way", OUTPUTS)
def test_onnx_scores_are_found_and_read_in_any_form(load, tmp_path, way):
    model = load(save_graph(tmp_path / "m.onnx", *OUTPUTS[way]), **PLAIN)
    assert (model.task.name, *on_red(model)) == ("classification", *near("0", 0.787))


@pytest.mark.parametrize("output", ["uint8[n,1000] scores", "float[n,1000] floats"])
def test_probabilities_that_round_to_nothing_dont_go_to_the_best_class(load, tmp_path, output):
    weight = np.zeros((3, 1000))
    weight[0, 7] = np.log(999)
    body = "chances = Softmax(logits)" + QUANTISED % (1 / 256, "uint8", 0, "chances")
    body += "floats = DequantizeLinear(scores, scale, zero)"
    model = load(save_graph(tmp_path / "m.onnx", output, body, weight=weight), **PLAIN)
    assert on_red(model) == near("7", 0.5)


def test_an_onnx_file_that_gives_only_its_best_classes_is_refused(load, tmp_path):
    body = f"{SOFTMAX} two = Constant<value = int64[1] {{2}}>() best, which = TopK(scores, two)"
    with pytest.raises(M2AError, match="a score for each class"):
        load(save_graph(tmp_path / "m.onnx", "float[n,2] best, int64[n,2] which", body), **PLAIN)


@pytest.mark.parametrize(
    ("weight", "metadata", "label"),
    [
        (2, {"Image.NominalPixelRange": "Normalized_0_1", "labels": '["r", "g", "b"]'}, "r"),
        (1, {"image.nominalpixelrange": "NORMALIZED_1_1", "classes": "r, g, b"}, "r"),
        (2, {"task": "classify", "labels": "r, ed\ng\nb"}, "r, ed"),
        (2, {"task": "classify", "labels": "labels.txt"}, "0"),
        (2 / 219, {"Image.NominalPixelRange": "NominalRange_16_235"}, "0"),
        (2, {"Image.NominalPixelRange": "Normalized_0_1", "Image.BitmapPixelFormat": "Bgr8"}, "2"),
        (2, {"task": "classify", "names": '{"0": "cod, Atlantic", "2": "eel"}'}, "cod, Atlantic"),
    ],
)
def test_what_onnx_metadata_says_holds_and_needs_no_warning(
    load, tmp_path, weight, metadata, label
):
    file = save_graph(
        tmp_path / "m.onnx", "float[n,3] scores", SOFTMAX, weight=weight * np.eye(3), **metadata
    )
    with warnings.catch_warnings(action="error"):
        assert on_red(load(file)) == near(label, 0.787)


def test_a_free_size_and_a_maps_names_come_from_the_file(load, tmp_path):
    outputs, body = "seq(map(string, float)) scores", f"chances = Softmax(logits) {NAMES}"
    model = load(
        save_graph(tmp_path / "m.onnx", outputs, body, image="float[n,3,h,w]", imgsz="[48, 64]"),
        **PLAIN,
    )
    assert (model.preprocessing.size, *on_red(model)) == ((48, 64), *near("red", 0.787))


def test_a_guess_names_its_flag_until_that_is_given(load, tmp_path):
    file = save_graph(tmp_path / "m.onnx", "float[n,3] logits", "")
    with pytest.warns(UserWarning, match="--") as said:
        load(file)
    assert ["--mean" in str(said[0].message), "--task" in str(said[1].message)] == [True, True]
    with warnings.catch_warnings(action="error"):
        load(file, task="classification", **PLAIN)


@pytest.mark.parametrize(("threads", "limit", "expected"), [("", 1, 1), ("", 3, 3), ("2", 3, 2)])
def test_onnx_runtime_keeps_to_the_containers_cores(
    load, models, monkeypatch, threads, limit, expected
):
    import onnxruntime

    sessions, real = [], onnxruntime.InferenceSession
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setattr("joblib.cpu_count", lambda **_: limit)
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda *a, **k: sessions.append(real(*a, **k)) or sessions[-1],
    )
    load(models / "names.onnx")
    assert {each.get_session_options().intra_op_num_threads for each in sessions} == {expected}


@pytest.mark.parametrize("norm", [FrozenBatchNorm2d, nn.BatchNorm2d])
def test_a_batch_norm_without_eps_learns_under_a_torch_that_refuses_it(load, monkeypatch, norm):
    def as_in_torch_2_10(
        x, mean, variance, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5
    ):
        if eps <= 0:
            raise ValueError("batch_norm eps must be positive")
        return real(x, mean, variance, weight, bias, training, momentum, eps)

    real = F.batch_norm
    if norm is FrozenBatchNorm2d:  # the other learns from its batch, where every torch refuses it
        monkeypatch.setattr(F, "batch_norm", as_in_torch_2_10)
    network = nn.Sequential(
        nn.Conv2d(3, 4, 8), norm(4, eps=0), nn.AdaptiveMaxPool2d(1), nn.Flatten()
    )
    stream = Stream(load(network, size=32, **PLAIN), guard=False)
    stream.predict(scenes(4))
    assert stream.stats.distance > 0


def test_a_sigmoid_inside_a_function_isnt_applied_twice(load, tmp_path):
    file = save_graph(
        tmp_path / "m.onnx", "float[n,1] y", "y = own.End(logits)", weight=[[-2], [0], [2]]
    )
    graph = onnx.load(file)
    graph.opset_import.append(onnx.helper.make_opsetid("own", 1))
    end = '<domain: "own", opset_import: ["": 17]> End (x) => (y) {y = Sigmoid(x)}'
    graph.functions.append(onnx.parser.parse_function(end))
    onnx.save(graph, file)
    assert on_red(load(file, **PLAIN)) == near("0", 0.881)


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.formula, self.grey = formula, nn.Conv2d(1, 1, 1)

    @torch.no_grad()
    def forward(self, images):
        return self.formula(images.mean((2, 3)))


@pytest.mark.parametrize(
    ("formula", "task", "label"),
    [
        (lambda c: torch.sigmoid(2 * c[:, 2] - 2 * c[:, 0]), "classification", "0"),
        (lambda c: torch.sigmoid(c[:, :1] * torch.tensor([2, -2])), "multi-label", "0"),
        (
            lambda c: torch.cat([1 - (p := torch.sigmoid(2 * c[:, :1])), p], 1),
            "classification",
            "1",
        ),
    ],
)
def test_a_modules_sigmoid_is_seen_without_gradients(load, formula, task, label):
    model = load(Formula(formula), size=32, **PLAIN)
    assert (model.task.name, *on_red(model)) == (task, *near(label, 0.881))


def test_a_processors_nested_config_comes_first(load, models, answer, tmp_path):
    nested = json.loads((models / "vit/preprocessor_config.json").read_bytes())
    folder = changed(models / "vit", tmp_path)
    (folder / "preprocessor_config.json").write_text(json.dumps(nested | {"image_mean": [1, 0, 0]}))
    (folder / "processor_config.json").write_text(json.dumps({"image_processor": nested}))
    found = answer(load(folder), "red")
    assert (found.label, found.confidence) == near("red", 0.787)
