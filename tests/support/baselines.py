"""A stream as a baseline's paper has it, and the means to restate its step on a module."""

from dataclasses import replace

import torch

from m2a import Stream
from m2a.media import read_image
from m2a.models.parameters import ALL_GROUPS
from tests.support.models import tiny_checkpoint, with_source_features
from tests.support.scenes import scenes

BATCH = scenes(16)


def decisive_checkpoint():
    """Some of its answers are under the baselines' entropy thresholds, and some above."""
    checkpoint = tiny_checkpoint("vit")
    checkpoint.network.head.weight.data *= 3
    return with_source_features(checkpoint)


def frames_of(model, batch=BATCH):
    return torch.stack([model.preprocessing.frame(read_image(image)) for image in batch])


def published(model, method, **settings):
    return Stream(model, method=method, guard=False, min_batch=1, **settings)


def whole_source(model):
    return torch.cat([model.backend.parameters(name) for name in ALL_GROUPS])


def stepped(model, method, **settings):
    stream = published(model, method, **settings)
    stream.predict(BATCH)
    return stream.state.tensors


def give(stream, **tensors):
    stream.state = replace(stream.state, tensors=stream.state.tensors | tensors)


def groups_of(stream, name="weights"):
    return stream.state.groups.unpack(stream.state.tensors[name])


def shaken_groups(stream, *names, by=0.05):
    """The stream's weights with noise in those groups, and those groups as leaves."""
    torch.manual_seed(0)
    groups = groups_of(stream)
    own = {n: groups[n] + by * torch.randn(groups[n].shape).to(groups[n].device) for n in names}
    packed = stream.state.groups.pack(groups | own)
    return packed, [own[name].requires_grad_() for name in names]


def norm_values(module):
    layers = (layer for layer in module.modules() if isinstance(layer, torch.nn.LayerNorm))
    return [values for layer in layers for values in layer.parameters()]


def gradient(loss, values):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, values)])


def close(found, expected):
    return expected.abs().max() > 1e-3 and torch.allclose(found, expected, atol=1e-4)


def confidences(stream, batch=BATCH):
    return torch.tensor([answer.confidence for answer in stream.predict(batch, adapt=False)])
