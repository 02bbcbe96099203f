import pytest
import timm
import torch
from torch import nn

from m2a import Model, Stream, load_model
from m2a.errors import ModelError
from m2a.images import read_image
from m2a.models.checkpoint import Checkpoint
from m2a.models.loading import DEFAULT_MODEL
from m2a.models.networks import create_network
from m2a.models.norms import Weights
from m2a.models.preprocessing import Preprocessing
from m2a.passes import Pass, run
from tests.support.scenes import scene, scenes

SMALL = Preprocessing((64, 64), (0.5,) * 3, (0.5,) * 3)


def as_model(network):
    return Model(
        Checkpoint("own", "", {}, "classification", list("abc"), SMALL, network), "cpu", "fp32"
    )


def test_the_default_model_agrees_with_transformers(data):
    from transformers import AutoImageProcessor, AutoModelForImageClassification

    model = load_model(device="cpu", precision="fp32")
    paths = [next((data / "imagenet/n01440764").iterdir()), data / "formats/progressive.jpg"]
    photos = [read_image(path) for path in paths]
    inputs = AutoImageProcessor.from_pretrained(DEFAULT_MODEL)(photos, return_tensors="pt")
    with torch.no_grad():
        expected = AutoModelForImageClassification.from_pretrained(DEFAULT_MODEL)(**inputs).logits
    assert torch.allclose(model(inputs["pixel_values"], model.source), expected, atol=1e-3)
    ours = model.normalise(torch.stack([model.preprocessing.frame(photo) for photo in photos]))
    assert torch.allclose(ours, inputs["pixel_values"], atol=2.1 * 2 / 255)  # resizers round apart
    assert model.norms.early == 27_648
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
def test_each_family_of_networks_answers_as_timm_does_and_adapts(architecture, arguments):
    network, images = create_network(architecture, arguments, 3).eval(), torch.randn(2, 3, 64, 64)
    expected = network(images)
    model = as_model(network)
    assert torch.allclose(model(images, model.source), expected, atol=1e-5)
    assert 0 < model.norms.early < len(model.source.values)
    stream = Stream(model, guard=False)
    stream.predict(scenes(4))
    assert stream.figures.distance > 0

    jobs = [
        Pass([images[:1]], model.source),
        Pass([images[1:]], Weights(1.1 * model.source.values)),
    ]
    if not model.has_batch_norm:
        for job, shared in zip(jobs, run(model, jobs), strict=True):
            assert torch.allclose(shared.logits[0], run(model, [job])[0].logits[0], atol=1e-5)


def test_a_users_own_state_dict_loads_out_of_its_wrappers(tmp_path):
    network = timm.create_model("resnet10t", num_classes=3).eval()
    tensors = {f"module.{key}": tensor for key, tensor in network.state_dict().items()}
    torch.save({"model": tensors, "epoch": 3}, tmp_path / "own.pt")
    model = load_model(
        "resnet10t",
        weights=tmp_path / "own.pt",
        labels=list("xyz"),
        size=(64, 64),
        precision="fp32",
        device="cpu",
    )
    images = torch.randn(1, 3, 64, 64)
    assert torch.allclose(model(images, model.source), network(images), atol=1e-5)
    assert Stream(model).predict([scene(0)])[0].label in "xyz"


def test_a_pickled_module_is_never_unpickled(tmp_path):
    torch.save(nn.Linear(1, 1), tmp_path / "own.pt")
    with pytest.raises(ModelError, match="never unpickled"):
        load_model("resnet18", weights=tmp_path / "own.pt")


def test_a_model_with_nothing_to_adapt_is_refused():
    with pytest.raises(ModelError, match="nothing to adapt"):
        as_model(nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 3)))
