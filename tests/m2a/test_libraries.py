"""Each library's models answer as the library does, take a step, and survive a snapshot."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
import transformers
from PIL import Image
from torch import nn
from torchvision import models
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms.functional import normalize, to_tensor

from m2a import Stream
from m2a.media import read_image
from m2a.models.preprocessing import IMAGENET
from tests.support.libraries import save_transformers, shaken, trained_torchvision
from tests.support.models import logits_of
from tests.support.processes import ROOT
from tests.support.scenes import scene

pytestmark = pytest.mark.filterwarnings("ignore:.*frames are taken at")
AS_IMAGENET = {"mean": IMAGENET.mean, "std": IMAGENET.std}


@dataclass
class Trial:
    model: object  # ours
    image: Image.Image
    expected: object  # the library's probabilities, mask, or boxes
    tolerance: float = 0.02  # resizers round apart


def photo(data, size=None):
    image = read_image(data / "coco/images/000000000139.jpg")
    return image.resize(size) if size else image


def in_transformers(load, source, image, task, **ours):
    auto = {
        "classification": transformers.AutoModelForImageClassification,
        "segmentation": transformers.AutoModelForSemanticSegmentation,
        "detection": transformers.AutoModelForObjectDetection,
    }[task]
    processor = transformers.AutoImageProcessor.from_pretrained(source)
    output = auto.from_pretrained(source)(**processor(image, return_tensors="pt"))
    sizes = {"target_sizes": [image.size[::-1]]}
    if task == "classification":
        expected = output.logits[0].softmax(0)
    elif task == "segmentation":
        (expected,) = processor.post_process_semantic_segmentation(output, **sizes)
    else:
        (expected,) = processor.post_process_object_detection(output, threshold=0, **sizes)
    return Trial(load(source, **ours), image, expected)


def published(name):
    return lambda load, task, data, folder: in_transformers(load, name, photo(data), task)


def tiny(kind, **options):
    def trial(load, task, data, folder):
        return in_transformers(load, save_transformers(kind, folder, **options), photo(data), task)

    return trial


def from_timm(load, task, data, folder):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    image = read_image(next((data / "imagenet/n01440764").iterdir())).resize((470, 470))
    return Trial(
        load("timm/resnet18.a1_in1k"), image, network(transform(image)[None])[0].softmax(0)
    )


def from_torchvision(name, size, live=False, **options):
    """The image has the network's size, since random weights magnify a resizer's rounding."""

    def trial(load, task, data, folder):
        network, image = trained_torchvision(name, size, **options), photo(data, size[::-1])
        torch.save(network.state_dict(), folder / "own.pt")
        source = {"name": f"torchvision/{name}", "weights": folder / "own.pt"}
        model = load(**{"name": network} if live else source, size=size)
        if task == "detection":
            return Trial(model, image, network([to_tensor(image)])[0], 1e-3)
        output = network(normalize(to_tensor(image), **AS_IMAGENET)[None])
        expected = output[0].softmax(0) if task == "classification" else output["out"][0].argmax(0)
        return Trial(model, image, expected, 1e-3)

    return trial


class ChannelsFirstNorm(nn.Module):
    """As ConvNeXt's authors wrote theirs, with no base class of torch's."""

    def __init__(self, channels):
        super().__init__()
        self.weight, self.bias = (nn.Parameter(torch.ones(channels, 1, 1)) for _ in range(2))

    def forward(self, x):
        return F.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1) * self.weight + self.bias


class ManyNorms(nn.Module):
    def __init__(self, segments=False):
        super().__init__()
        shared = nn.GroupNorm(2, 8)
        norms = [FrozenBatchNorm2d(8), ChannelsFirstNorm(8), nn.InstanceNorm2d(8, affine=True)]
        norms += [shared, nn.BatchNorm2d(8, track_running_stats=False), nn.BatchNorm2d(8), shared]
        blocks = ([norm, nn.Tanh(), nn.Conv2d(8, 8, 3, padding=1)] for norm in norms)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 4, 4), *(m for block in blocks for m in block))
        self.tokens = nn.Sequential(
            nn.RMSNorm(8),
            nn.LayerNorm(8, bias=False),
            nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
        )
        self.last, self.head, self.segments = nn.BatchNorm1d(8), nn.Conv2d(8, 4, 1), segments

    def forward(self, images):
        grid = self.body(images)
        grid = self.head(self.last(self.tokens(grid.flatten(2).mT).mT).view(grid.shape))
        return grid if self.segments else grid.amax((2, 3))


def from_module(load, task, data, folder):
    torch.manual_seed(0)
    network, image = shaken(ManyNorms(task == "segmentation")), photo(data, (32, 32))
    output = network(normalize(to_tensor(image), **AS_IMAGENET)[None])
    if task == "segmentation":
        expected = F.interpolate(output, (32, 32), mode="bilinear")[0].argmax(0)
    else:
        expected = output[0].softmax(0)
    return Trial(load(network, size=32, **AS_IMAGENET), image, expected, 1e-4)


def from_onnx(load, task, data, folder):
    network, file = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), folder / "m.onnx"
    image = photo(data, (96, 96))
    pixels = normalize(to_tensor(image), **AS_IMAGENET)[None]
    torch.onnx.export(network, (pixels,), file, input_names=["x"], dynamo=True, verbose=False)
    (logits,) = onnxruntime.InferenceSession(file).run(None, {"x": pixels.numpy()})
    return Trial(load(file, **AS_IMAGENET), image, torch.from_numpy(logits[0]).softmax(0), 1e-4)


SMALL = {"min_size": 64, "max_size": 96}
MOBILE = "mobilenet_v3_large"
MODELS = {
    ("Transformers", "classification"): {
        "`microsoft/resnet-50`": published("microsoft/resnet-50"),
        "ConvNeXt": tiny("convnext"),
        "Swin": tiny("swin"),
        "DINOv2 with its head": tiny("dinov2"),
        "MobileViT": tiny("mobilevit"),
        "ViT": tiny("vit"),
        "ViT in shards": tiny("vit", max_shard_size="300KB"),
    },
    ("Transformers", "segmentation"): {"SegFormer": tiny("segformer")},
    ("Transformers", "detection"): {
        "`facebook/detr-resnet-50`": published("facebook/detr-resnet-50"),
        "Conditional DETR": tiny("conditional_detr"),
        "RT-DETRv2": tiny("rt_detr"),
        "YOLOS": tiny("yolos"),
    },
    ("torchvision", "classification"): {
        "MobileNetV3": from_torchvision("mobilenet_v3_small", (64, 64)),
    },
    ("torchvision", "segmentation"): {
        "LR-ASPP": from_torchvision(f"lraspp_{MOBILE}", (64, 96)),
        "DeepLabV3": from_torchvision(f"deeplabv3_{MOBILE}", (64, 96), aux_loss=True),
    },
    ("torchvision", "detection"): {
        "Faster R-CNN": from_torchvision(f"fasterrcnn_{MOBILE}_320_fpn", (64, 96), **SMALL),
        "SSDlite": from_torchvision(f"ssdlite320_{MOBILE}", (320, 320)),
    },
    ("timm", "classification"): {"`timm/resnet18.a1_in1k`": from_timm},
    ("a module", "classification"): {"norm layers of many kinds": from_module},
    ("a module", "segmentation"): {"norm layers of many kinds": from_module},
    ("a module", "detection"): {
        "torchvision's FCOS": from_torchvision(
            "fcos_resnet50_fpn", (64, 96), live=True, score_thresh=0.01, **SMALL
        ),
    },
    ("ONNX", "classification"): {"`timm/resnet18.a1_in1k`, which takes no step": from_onnx},
}
# A published model's name is in backticks.
CASES = [
    (*kind, name, "trained" if name.startswith("`") else "random", make)
    for kind, named in MODELS.items()
    for name, make in named.items()
]


def assert_agrees(trial, task):
    stream = Stream(trial.model, method="source", threshold=0 if task == "detection" else None)
    (answer,) = stream.predict(trial.image, top_k=len(trial.model.labels))
    if task == "classification":
        ours = torch.tensor([g.confidence for g in sorted(answer.top, key=lambda g: g.index)])
        assert trial.expected.std() > 1e-3
        assert (ours - trial.expected).abs().max() < trial.tolerance
    elif task == "segmentation":
        assert len(trial.expected.unique()) > 1
        assert (np.asarray(answer.mask) == trial.expected.numpy()).mean() > 1 - 2 * trial.tolerance
    else:
        best = trial.expected["scores"].argsort(descending=True)[:5]
        corners = trial.expected["boxes"].clamp(min=0).minimum(torch.tensor(trial.image.size * 2))
        assert len(best) == 5
        for row in best:
            alike = [
                found.box
                for found in answer.boxes
                if found.index == trial.expected["labels"][row]
                and abs(found.confidence - trial.expected["scores"][row]) < trial.tolerance
            ]
            gaps = (torch.tensor(alike) - corners[row]).abs().amax(1)
            assert gaps.min() < 0.002 * trial.image.width


@pytest.mark.parametrize(
    ("library", "task", "name", "weights", "make"), CASES, ids=[f"{c[1]} {c[2]}" for c in CASES]
)
def test_a_model_agrees_with_its_library_steps_and_is_restored(
    load, data, tmp_path, library, task, name, weights, make
):
    with torch.no_grad():
        trial = make(load, task, data, tmp_path)
    assert trial.model.task.name == task
    assert_agrees(trial, task)

    model = trial.model
    if name.startswith("`facebook"):  # a step at its own size takes many seconds
        model = load("facebook/detr-resnet-50", size=128)
    stream = Stream(model, guard=False, min_batch=2, views=2, learning_rate=0.01)
    stream.predict([trial.image, scene(1, (90, 70))])
    assert (stream.stats.step, stream.stats.distance > 0) == (model.learns, model.learns)
    stream.predict(scene(2, (50, 70)))  # which stays pending
    stream.save(tmp_path / "snapshot")
    restored = Stream(model)
    restored.restore(tmp_path / "snapshot")
    ask = {"images": trial.image, "adapt": False, "threshold": 0}
    assert restored.stats == stream.stats
    assert restored.predict(**ask) == stream.predict(**ask)
    assert (stream.predict(**ask) != Stream(model).predict(**ask)) == model.learns


def test_the_table_in_the_manual_lists_those_cases():
    page = (ROOT / "docs/reference/models.md").read_text().partition("## Tested models")[2]
    named = [case[2].split(",")[0] for case in CASES if case[0] != "a module"]
    assert [name for name in named if name not in page] == []


def test_every_norm_layer_of_a_module_adapts_and_the_callers_own_stays_as_it_is(load):
    network = shaken(ManyNorms()).train()
    before, model = deepcopy(network.state_dict()), load(network, size=32, **AS_IMAGENET)
    stream = Stream(model, guard=False, layers="all")
    stream.predict([scene(number) for number in range(4)])
    layers = model.backend.norms.per_layer(
        stream.state.groups.unpack(stream.state.tensors["weights"])
    )
    scales = zip(layers[::2], model.backend.norms.per_layer({})[::2], strict=True)
    assert [not torch.equal(*pair) for pair in scales] == [True] * 11
    assert network.training
    assert all(torch.equal(before[key], tensor) for key, tensor in network.state_dict().items())


@pytest.mark.parametrize("name", ["mobilenet_v3_small", "efficientnet_b0", "squeezenet1_1"])
def test_torchvisions_own_preprocessing_is_used(load, data, tmp_path, name):
    torch.save(models.get_model(name, num_classes=3).state_dict(), tmp_path / "own.pt")
    with pytest.warns(UserWarning, match="doesn't say how it was trained"):
        model = load(f"torchvision/{name}", weights=tmp_path / "own.pt")
    image = photo(data, (512, 512))
    expected = models.get_model_weights(name).DEFAULT.transforms()(image)
    ours = model.backend.normalise(model.preprocessing.frame(image)[None])[0]
    assert (ours.cpu() - expected).abs().mean() < 0.01
    assert model.labels == ["0", "1", "2"]


@pytest.mark.parametrize("kind", ["convnext", "swin", "segformer", "detr", "rt_detr", "yolos"])
def test_a_transformers_model_learns_in_bf16_near_its_answers_in_fp32(load, tmp_path, kind):
    folder, frames = save_transformers(kind, tmp_path), [scene(n, (80, 60)) for n in range(4)]
    exact, rounded = load(folder), load(folder, precision="bf16")
    pixels = torch.stack([exact.preprocessing.frame(frame) for frame in frames])
    confidences = (
        m.task.confidence(logits_of(m, m.backend.normalise(pixels), m.source))
        for m in (exact, rounded)
    )
    assert torch.allclose(*confidences, atol=0.05)
    assert exact.fingerprint == rounded.fingerprint
    stream = Stream(rounded, guard=False)
    stream.predict(frames)
    assert stream.stats.distance > 0
