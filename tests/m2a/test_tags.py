"""Binary and multi-label classifiers learn, and are guarded, as what they are."""

from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.transforms.functional import to_tensor

from m2a import Stream
from m2a.adapt import METHODS
from m2a.errors import SettingsError
from tests.support.libraries import shaken
from tests.support.scenes import scene, scenes

PLAIN = {"size": 32, "mean": (0, 0, 0), "std": (1, 1, 1)}


def classifier(outputs):
    torch.manual_seed(0)
    body = [nn.Conv2d(3, 8, 4, 4), nn.GroupNorm(2, 8), nn.Tanh(), nn.AdaptiveAvgPool2d(1)]
    return shaken(nn.Sequential(*body, nn.Flatten(), nn.Linear(8, outputs)), 0.5)


def confidences(stream, frames):
    answers = stream.predict(frames, adapt=False, top_k=9)
    return torch.tensor(
        [[g.confidence for g in sorted(a.top, key=lambda g: g.index)] for a in answers]
    )


@pytest.mark.parametrize(("outputs", "task"), [(1, "classification"), (4, "multi-label")])
def test_a_step_lowers_each_outputs_own_entropy(load, outputs, task):
    network, frames = classifier(outputs), [scene(number) for number in range(4)]
    exact = {"guard": False, "optimizer": "sgd", "learning_rate": 0.1, "views": 1}
    stream = Stream(load(network, task=task, **PLAIN), **exact)
    stream.predict(frames)

    pixels, stepped = torch.stack(list(map(to_tensor, frames))), deepcopy(network)
    entropy = torch.distributions.Bernoulli(logits=stepped(pixels)).entropy().sum(1).mean()
    entropy.backward()
    torch.optim.SGD(stepped[1].parameters(), 0.1).step()
    assert stream.stats.losses["entropy"] == pytest.approx(entropy.item(), abs=1e-5)
    expected = stepped(pixels).sigmoid()
    assert (expected - network(pixels).sigmoid()).abs().max() > 1e-3
    assert torch.allclose(confidences(stream, frames)[:, -outputs:], expected, atol=1e-5)


def test_consistency_holds_each_tag_to_its_unmasked_confidence(load):
    model = load(classifier(4), task="multi-label", **PLAIN)
    easy, hard = torch.randn(2, 5, 4)
    expected = F.binary_cross_entropy_with_logits(hard, easy.sigmoid(), reduction="sum") / 5
    assert model.task.learning.consistency_loss([easy, hard]) == pytest.approx(expected.item())


def test_tags_follow_the_threshold_and_not_top_k(load, data):
    stream = Stream(load(data / "awkward/models/multi-label"))
    magenta = data / "awkward/sets/colours/magenta.png"
    (usual,) = stream.predict(magenta, top_k=3)
    assert [guess.confidence for guess in usual.top] == pytest.approx(
        [0.953, 0.881, 0.047], abs=1e-3
    )
    assert stream.stats.class_shares == {"red": 1, "blue": 1, "green": 0}
    answers = [stream.predict(magenta, threshold=level)[0] for level in (None, 0.9, 0.99, 0)]
    assert [a.tags for a in answers] == [["red", "blue"], ["red"], [], ["red", "blue", "green"]]
    spotted = Image.open(magenta).convert("RGB").resize((32, 32))
    spotted.paste((200, 0, 200), (8, 8, 20, 20))
    assert [stream.predict(spotted, threshold=t)[0].uncertain for t in (0.5, 0.99)] == [False, True]


@pytest.mark.parametrize(("outputs", "task"), [(1, "classification"), (4, "multi-label")])
def test_each_method_runs_or_says_why_not(load, outputs, task):
    model, refused = load(classifier(outputs), task=task, **PLAIN), set()
    for method in METHODS:
        try:
            stream = Stream(model, method=method, guard=False)
        except SettingsError:
            refused.add(method)
            continue
        stream.predict(scenes(8))
        assert stream.stats.rejected_updates == 0
    assert not refused & {"m2a", "tent", "sar", "pseudo-label"}
    assert ({"cotta", "roid", "deyo"} <= refused) == (task == "multi-label")  # they need a softmax


@pytest.mark.parametrize(("shift", "reason"), [(-9, "tags in a frame"), (9, "has grown to")])
def test_the_guard_notices_tags_that_vanish_or_take_over(load, tmp_path, shift, reason):
    network = classifier(4)
    with torch.no_grad():  # so that the norm layer's shift moves every tag one way
        network[-1].weight.abs_()
        pixels = torch.stack([to_tensor(scene(number)) for number in range(64)])
        network[-1].bias -= network(pixels).median(0).values
    stream = Stream(load(network, task="multi-label", **PLAIN), learning_rate=1e-6, enhance="none")
    for start in range(0, 96, 16):
        stream.predict(scenes(16, start))
    assert stream.stats.guard.verdict == "healthy"
    stream.state.tensors["weights"] = stream.state.tensors["weights"].clone()
    stream.state.tensors["weights"][8:] += shift
    for start in range(0, 96, 16):
        stream.predict(scenes(16, start))
    assert stream.stats.guard.verdict == "doubtful"
    assert reason in stream.stats.guard.events[0].reason


def test_one_tag_of_many_is_a_small_disagreement(load):
    task = load(classifier(4), task="multi-label", **PLAIN).task
    ours = torch.tensor([[1.0, 1, 1, -1], [-1, -1, -1, -1], [1, -1, -1, -1]])
    theirs = torch.tensor([[1.0, 1, -1, -1], [-1, -1, -1, -1], [-1, 1, -1, -1]])
    assert task.agreement(ours, theirs).tolist() == pytest.approx([0.8, 1, 0])
