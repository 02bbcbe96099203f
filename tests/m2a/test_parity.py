"""Our pixels and confidences are each library's own, whatever its preprocessing and its head."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import timm
import torch
import transformers
from timm.models._hub import save_for_hf
from torch import nn
from torchvision import models
from torchvision.models.detection import ssdlite
from torchvision.transforms.functional import to_tensor

from m2a import Stream
from m2a.adapt import METHODS
from m2a.errors import SettingsError
from tests.support.libraries import LABELS, TRANSFORMERS, shaken, trained_torchvision
from tests.support.scenes import scene

PICTURES = [scene(1, (200, 120)), scene(2, (110, 180)), scene(3, (150, 150))]
PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*give .*--")
        warnings.filterwarnings("error", ".*image processor")
        yield


@contextmanager
def watching_first_convolution():
    """Whoever built the network, that is where its pixels arrive."""
    seen = []

    def note(layer, inputs):
        if isinstance(layer, nn.Conv2d) and not seen:
            seen.append(inputs[0][0].cpu())

    with nn.modules.module.register_module_forward_pre_hook(note):
        yield seen


def ours_and_theirs(model, picture, run):
    """Both answers, once the pixels are seen to agree."""
    with watching_first_convolution() as ours:
        frame = model.preprocessing.read(picture, None, None)[0]
        if model.backend.runtime == "openvino":  # whose layers can't be watched
            model.backend.forward(frame[None], model.source)
        (answer,) = Stream(model, threshold=0).predict(picture, adapt=False, top_k=99)
    with watching_first_convolution() as theirs:
        expected = run(picture)
    if len(ours[0]) == len(theirs[0]):  # a grey network may be given colours, and mix them itself
        assert ours[0].shape == theirs[0].shape
        assert (ours[0] - theirs[0]).abs().mean() < 0.015 * theirs[0].std()
    return answer, expected


def assert_classifies_alike(model, run, pictures=PICTURES, tolerance=5e-3):
    """`run` gives the library's confidences. A lone one is the positive class's."""
    for picture in pictures:
        answer, expected = ours_and_theirs(model, picture, run)
        ours = [guess.confidence for guess in sorted(answer.top, key=lambda guess: guess.index)]
        assert ours[-len(expected) :] == pytest.approx(expected.tolist(), abs=tolerance)


def hw(height, width=None):
    return {"height": height, "width": width or height}


def within(height, width):
    return {"max_height": height, "max_width": width}


def save(folder, kind, processor, processing, **changes):
    name, config, *_ = TRANSFORMERS[kind]
    builder = getattr(transformers, name)
    torch.manual_seed(0)
    config = config | {"id2label": dict(enumerate(LABELS))} | changes
    network = shaken(builder(builder.config_class(**config)))
    processor = getattr(transformers, f"{processor}ImageProcessor")(**processing)
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network, processor


def by_pipeline(network, processor):
    pipeline = transformers.pipeline(
        "image-classification", network, image_processor=processor, device="cpu"
    )

    def run(picture):
        scores = {each["label"]: each["score"] for each in pipeline(picture, top_k=99)}
        return torch.tensor([scores[name] for _, name in sorted(network.config.id2label.items())])

    return run


EDGE = {"shortest_edge": 80}
PROCESSORS = {
    "not rescaled": (
        "ViT",
        {"size": hw(64), "do_rescale": False, "image_mean": [120] * 3, "image_std": [60] * 3},
    ),
    "rescaled otherwise": ("ViT", {"size": hw(64), "rescale_factor": 1 / 127.5, "image_mean": 1.0}),
    "not normalised": ("ViT", {"size": hw(64), "do_normalize": False, "resample": 3}),
    "padded": ("ViT", {"size": hw(48, 56), "do_pad": True, "pad_size": hw(64)}),
    "fitted and padded": ("ViT", {"size": within(64, 64), "do_pad": True, "pad_size": hw(64)}),
    "squashed, then cropped": ("DeiT", {"size": hw(80), "crop_size": hw(64)}),
    "squashed unevenly": ("DeiT", {"size": hw(72, 96), "crop_size": hw(64)}),
    "cropped by ViT's": ("ViT", {"size": EDGE, "do_center_crop": True, "crop_size": hw(64)}),
    "cropped": ("Bit", {"size": EDGE, "crop_size": hw(64)}),
    "in BGR": ("MobileViT", {"size": EDGE, "crop_size": hw(64)}),
    "by a share": ("ConvNext", {"size": {"shortest_edge": 64}, "crop_pct": 0.8}),
}
ANY_SHAPE = {
    "cropped upright": ("Bit", {"size": EDGE, "crop_size": hw(64, 48)}),
    "cropped flat": ("Bit", {"size": EDGE, "crop_size": hw(40, 64)}),
    "not cropped": ("Bit", {"size": EDGE, "do_center_crop": False}),
    "offset": ("EfficientNet", {"size": hw(64), "rescale_offset": True, "resample": 2}),
}


@pytest.mark.parametrize(
    ("kind", "way"),
    [("vit", way) for way in PROCESSORS] + [("resnet", way) for way in PROCESSORS | ANY_SHAPE],
)
def test_a_transformers_classifier_under_each_processor(load, tmp_path, kind, way):
    parts = save(tmp_path, kind, *(PROCESSORS | ANY_SHAPE)[way])
    assert_classifies_alike(load(tmp_path), by_pipeline(*parts))


def test_a_processor_that_cant_be_copied_says_so(load, tmp_path):
    save(tmp_path, "vit", "Bit", {"do_resize": False, "crop_size": hw(64)})
    with pytest.warns(UserWarning, match="can't copy its image processor"):
        load(tmp_path)


def test_every_method_takes_or_refuses_a_classifier_of_any_shape(load, tmp_path):
    save(tmp_path, "resnet", *ANY_SHAPE["not cropped"])
    model, taken = load(tmp_path), []
    for method in METHODS:
        try:
            stream = Stream(model, method=method, guard=False)
        except SettingsError:
            continue
        with torch.enable_grad():
            taken += stream.predict(PICTURES * 2)
        stream.save(tmp_path / "snapshot")
        stream.restore(tmp_path / "snapshot")
    assert len(taken) >= 6 * 6


HEADS = {
    "binary": {"id2label": {0: "fish"}},
    "one tag": {"id2label": {0: "fish"}, "problem_type": "multi_label_classification"},
    "two classes": {"id2label": {0: "water", 1: "fish"}},
    "multi-label": {"problem_type": "multi_label_classification"},
}


@pytest.mark.parametrize("how", ["folder", "weights", "module"])
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_transformers_classifier_with_each_head(load, tmp_path, kind, head, how):
    network, processor = save(tmp_path, kind, "ViT", {"size": hw(64)}, **HEADS[head])
    weights = {"weights": tmp_path / "model.safetensors"} if how == "weights" else {}
    model = load(
        type(network).from_pretrained(tmp_path) if how == "module" else tmp_path, **weights
    )
    assert_classifies_alike(model, by_pipeline(network, processor), PICTURES[:1])


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_transformers_classifier_of_grey_images(load, tmp_path, kind):
    grey = {"size": hw(64), "image_mean": [0.4], "image_std": [0.3]}
    network, processor = save(tmp_path, kind, "ViT", grey, num_channels=1)

    def run(picture):
        return network(**processor(picture.convert("L"), return_tensors="pt")).logits[0].softmax(0)

    assert_classifies_alike(load(tmp_path), run)


@pytest.mark.parametrize(
    ("changes", "processing"),
    [
        ({"id2label": {0: "road"}}, {"size": hw(64)}),
        ({}, {"size": hw(64, 96), "do_normalize": False}),
        ({}, {"size": within(80, 80), "do_pad": True, "pad_size": hw(96)}),
    ],
)
def test_a_transformers_segmenter(load, tmp_path, changes, processing):
    kind = "ViT" if "pad_size" in processing else "Segformer"
    network, processor = save(tmp_path, "segformer", kind, processing, **changes)

    def run(picture):
        logits = network(**processor(picture, return_tensors="pt")).logits
        logits = logits[..., :12, :20] if "pad_size" in processing else logits  # the frame's
        return nn.functional.interpolate(logits, picture.size[::-1], mode="bilinear")[0]

    if changes:  # so that both sides have pixels
        network.decode_head.classifier.bias -= run(PICTURES[0]).median()
        network.save_pretrained(tmp_path)
    answer, logits = ours_and_theirs(load(tmp_path), PICTURES[0], run)
    expected = logits[0] > 0 if changes else logits.argmax(0)
    assert len(expected.unique()) > 1
    assert (np.asarray(answer.mask) == expected.numpy()).mean() > 0.97


@pytest.mark.parametrize(
    ("kind", "processor", "processing"),
    [
        ("detr", "Detr", {"size": within(96, 96), "pad_size": hw(96)}),
        ("detr", "Detr", {"size": within(64, 96)}),
        ("detr", "Detr", {"size": {"shortest_edge": 64, "longest_edge": 96}, "pad_size": hw(128)}),
        ("rt_detr", "RTDetr", {"size": within(64, 96), "do_pad": True, "pad_size": hw(64, 96)}),
        ("yolos", "Yolos", {"size": within(32, 32), "pad_size": hw(32)}),
    ],
)
def test_a_transformers_detector_under_each_processor(load, tmp_path, kind, processor, processing):
    network, processor = save(tmp_path, kind, processor, processing)
    model = load(tmp_path)

    def run(picture):
        inputs = processor(picture, return_tensors="pt")
        height, width = processor(picture, do_pad=False, return_tensors="pt").pixel_values.shape[2:]
        canvas = inputs.pixel_values.shape[2:]  # which its boxes are trained to be shares of
        size = canvas[0] * picture.height / height, canvas[1] * picture.width / width
        return processor.post_process_object_detection(network(**inputs), 0, torch.tensor([size]))[
            0
        ]

    for picture in PICTURES:
        answer, expected = ours_and_theirs(model, picture, run)
        best = expected["scores"].argmax()
        corners = expected["boxes"][best].clamp(min=0).minimum(torch.tensor(picture.size * 2))
        assert answer.boxes[0].confidence == pytest.approx(
            expected["scores"][best].item(), abs=0.02
        )
        assert (torch.tensor([found.box for found in answer.boxes]) - corners).abs().amax(
            1
        ).min() < 2


@pytest.mark.parametrize(
    ("architecture", "arguments", "card", "task"),
    [
        ("test_resnet", {}, {"crop_mode": "center", "crop_pct": 0.9}, None),
        ("test_resnet", {}, {"crop_mode": "squash", "crop_pct": 1.0}, None),
        ("test_resnet", {}, {"crop_mode": "squash", "crop_pct": 0.8}, None),
        ("test_resnet", {}, {"crop_mode": "border", "crop_pct": 1.0}, None),
        ("test_resnet", {}, {"crop_mode": "border", "crop_pct": 0.8}, None),
        ("test_resnet", {}, {"input_size": (3, 48, 80), "interpolation": "bilinear"}, None),
        (
            "test_resnet",
            {"in_chans": 1},
            {"input_size": (1, 64, 64), "mean": [0.4], "std": [0.3]},
            None,
        ),
        ("test_resnet", {"num_classes": 1}, {}, None),
        ("test_vit", {"num_classes": 1, "img_size": 64}, {}, None),
        ("crossvit_tiny_240", {"num_classes": 1}, {"input_size": (3, 240, 240)}, None),
        ("test_vit", {"img_size": 64}, {}, "multi-label"),
    ],
)
def test_a_timm_model_under_each_card_and_head(load, tmp_path, architecture, arguments, card, task):
    torch.manual_seed(0)
    network = shaken(timm.create_model(architecture, **{"num_classes": 3} | arguments), 0.05)
    card = network.pretrained_cfg = network.pretrained_cfg | {"input_size": (3, 64, 64)} | card
    save_for_hf(network, tmp_path, model_args=arguments, safe_serialization=True)
    options = ("input_size", "interpolation", "mean", "std", "crop_pct", "crop_mode")
    transform = timm.data.create_transform(**{name: card[name] for name in options})

    def run(picture):
        logits = network(
            transform(picture.convert("L" if "in_chans" in arguments else "RGB"))[None]
        )
        return logits[0].sigmoid() if task or network.num_classes == 1 else logits[0].softmax(0)

    for source in (tmp_path, network):
        assert_classifies_alike(load(source, task=task), run)


def test_timms_label_names_may_have_gaps(load, tmp_path):
    names = {"label_names": {0: "n01", 2: "eel"}, "label_descriptions": {"n01": "cod"}}
    save_for_hf(
        timm.create_model("test_resnet", num_classes=3), tmp_path, names, safe_serialization=True
    )
    assert load(tmp_path).labels == ["cod", "1", "eel"]


QUICK = {"init_weights": False, "aux_logits": False}


@pytest.mark.parametrize(
    ("name", "options", "ours"),
    [
        ("googlenet", QUICK | {"transform_input": True}, {}),
        ("googlenet", QUICK, {"transform_input": False}),
        ("inception_v3", QUICK | {"transform_input": True}, {}),
        ("mnasnet0_5", {"classes": 1}, {}),
        ("shufflenet_v2_x0_5", {}, {"task": "multi-label"}),
    ],
)
def test_a_torchvision_classifier_as_it_was_trained(load, tmp_path, name, options, ours):
    network, transform = (
        trained_torchvision(name, (96, 96), **options),
        models.get_model_weights(name).DEFAULT.transforms(),
    )
    torch.save(network.state_dict(), tmp_path / "own.pt")
    model = load(f"torchvision/{name}", weights=tmp_path / "own.pt", **ours)

    def run(picture):
        logits = network(transform(picture)[None])[0]
        return logits.sigmoid() if "task" in ours or len(logits) == 1 else logits.softmax(0)

    assert_classifies_alike(model, run, [scene(1, transform.resize_size * 2)])


def test_ssdlite_with_a_published_backbone_has_its_whole_tail(load, tmp_path, monkeypatch):
    backbone = ssdlite.mobilenet_v3_large
    monkeypatch.setattr(
        ssdlite, "mobilenet_v3_large", lambda **o: backbone(**o | {"reduced_tail": False})
    )
    network = trained_torchvision("ssdlite320_mobilenet_v3_large", (320, 320))
    monkeypatch.undo()
    torch.save(network.state_dict(), tmp_path / "own.pt")
    model = load("torchvision/ssdlite320_mobilenet_v3_large", weights=tmp_path / "own.pt")
    answer, expected = ours_and_theirs(
        model, scene(1, (320, 320)), lambda p: network([to_tensor(p)])[0]
    )
    assert [box.confidence for box in answer.boxes[:9]] == pytest.approx(
        expected["scores"][:9].tolist(), abs=1e-3
    )


class Squeezed(nn.Module):
    def forward(self, scores):
        return scores.squeeze()


ENDINGS = {
    "logits": (3, [], lambda scores: scores.softmax(0), "classification"),
    "softmax": (3, [nn.Softmax(1)], lambda scores: scores, "classification"),
    "log-softmax": (3, [nn.LogSoftmax(1)], torch.exp, "classification"),
    "sigmoids": (3, [nn.Sigmoid()], lambda scores: scores, "multi-label"),
    "one logit": (1, [], torch.sigmoid, "classification"),
    "one sigmoid, squeezed": (
        1,
        [nn.Sigmoid(), Squeezed()],
        lambda scores: scores,
        "classification",
    ),
}


@pytest.mark.parametrize("as_onnx", [False, True], ids=["module", "onnx"])
@pytest.mark.parametrize(("ending", "channels"), [*((name, 3) for name in ENDINGS), ("logits", 1)])
def test_a_module_and_its_onnx_file_with_each_ending(load, tmp_path, ending, channels, as_onnx):
    classes, layers, confidences, task = ENDINGS[ending]
    torch.manual_seed(0)
    body = [nn.Conv2d(channels, 8, 5), nn.GroupNorm(2, 8), nn.SiLU(), nn.AdaptiveAvgPool2d(1)]
    source = network = shaken(
        nn.Sequential(*body, nn.Flatten(), nn.Linear(8, classes), *layers), 0.5
    )
    if as_onnx:
        with warnings.catch_warnings(action="ignore"):
            example = (torch.zeros(1, channels, 32, 32),)
            torch.onnx.export(network, example, source := tmp_path / "m.onnx", dynamo=False)

    def run(picture):
        pixels = to_tensor(picture.convert("RGB" if channels == 3 else "L"))
        return confidences(network(pixels[None]).flatten())

    model, picture = load(source, size=32, **PLAIN), scene(1)
    assert model.task.name == task
    if as_onnx:  # which has no convolution to watch
        (answer,) = Stream(model).predict(picture, adapt=False, top_k=3)
        ours = [guess.confidence for guess in sorted(answer.top, key=lambda guess: guess.index)]
        assert ours[-classes:] == pytest.approx(run(picture).tolist(), abs=2e-3)
    else:
        assert_classifies_alike(model, run, [picture], 2e-3)
