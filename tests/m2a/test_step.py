"""The step against a plain restatement of the paper's algorithm, on an ordinary module."""

import pytest
import torch
from torch import nn

from m2a import Stream
from m2a.adapt.masks import Masker
from m2a.media import read_image
from m2a.models.backends.pytorch import TorchBackend
from tests.support.models import tiny_checkpoint
from tests.support.scenes import scenes

TRAINED = {
    "vit": ("blocks.0", "blocks.1", "blocks.2"),
    "resnet": ("bn1", "layer1", "layer2", "layer3"),
}


def paper_loss(logits, consistency_weight=1.0, entropy_weight=1.0, **_):
    p, log_p = [z.softmax(1) for z in logits], [z.log_softmax(1) for z in logits]
    consistency = sum(
        -(p[r].detach() * log_p[t]).sum(1).mean() for t in range(len(p)) for r in range(t)
    )
    entropy = sum(-(a * b).sum(1).mean() for a, b in zip(p, log_p, strict=True)) / len(p)
    return consistency_weight * consistency + entropy_weight * entropy


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("vit", {}),
        ("vit", {"entropy_weight": 0.0}),
        ("vit", {"consistency_weight": 0.0, "family": "pixel"}),
        ("vit", {"views": 4, "steps": 2, "family": "low-freq", "weight_decay": 0.01}),
        ("vit", {"optimizer": "sgd", "learning_rate": 0.01}),
        ("resnet", {}),
    ],
)
def test_steps_agree_with_the_plain_algorithm(kind, settings, request):
    model = request.getfixturevalue(kind)
    stream = Stream(model, guard=False, min_batch=1, **settings)
    s, network = stream.state.settings, tiny_checkpoint(kind).network.train(kind == "resnet")
    network.to(model.device)
    norms = [
        module
        for name, module in network.named_modules()
        if isinstance(module, nn.LayerNorm | nn.BatchNorm2d) and name.startswith(TRAINED[kind])
    ]
    trained = [parameter for norm in norms for parameter in (norm.weight, norm.bias)]
    if s.optimizer == "adam":
        optimizer = torch.optim.Adam(trained, s.learning_rate, weight_decay=s.weight_decay)
    else:
        optimizer = torch.optim.SGD(trained, s.learning_rate, momentum=0.9)

    for step in range(4):
        batch = scenes(13, start=13 * step)  # more than one slice, of unequal sizes
        masker = Masker(s, stream.state.random())
        images = model.backend.normalise(
            torch.stack([model.preprocessing.frame(read_image(b)) for b in batch])
        )
        confidences, indices = network(images).softmax(1).max(1)
        for _ in range(s.steps):
            optimizer.zero_grad()
            paper_loss([network(view) for view in masker.views(images)], **settings).backward()
            optimizer.step()

        answers = stream.predict(batch)
        assert [a.index for a in answers] == indices.tolist()
        assert [a.confidence for a in answers] == pytest.approx(confidences.tolist(), abs=1e-4)
        assert torch.allclose(stream.state.tensors["weights"], torch.cat(trained), atol=5e-5)
    assert stream.stats.distance > 1e-3


def test_a_caller_that_waits_gets_its_answer_from_the_step(vit, monkeypatch):
    rows, run = [], TorchBackend.run

    def counting(backend, passes):
        rows.extend(job.rows for job in passes)
        return run(backend, passes)

    monkeypatch.setattr(TorchBackend, "run", counting)
    Stream(vit, guard=False).predict(scenes(16))
    assert sum(rows) == 3 * 16 + 4  # the views, and the quarter that the frozen model watches
