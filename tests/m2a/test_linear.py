"""oneDNN's matrix products in fp32 and int8, which run on an x86 CPU."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from m2a import Stream, load_model
from m2a.errors import ModelError
from m2a.models.backends.base import Pass
from m2a.models.backends.linear import FrozenLinear
from m2a.models.hardware import choose_precision, has_onednn
from tests.support.models import scaled_norms
from tests.support.scenes import scenes

pytestmark = pytest.mark.skipif(not has_onednn(torch.device("cpu")), reason="needs an x86 CPU")
ERRORS = {"plain": 1e-5, "packed": 1e-5, "int8": 0.03}  # as shares of a token's largest value


@pytest.fixture(scope="module")
def int8(tiny):
    return load_model(tiny["vit"], device="cpu", precision="int8")


@given(st.integers(1, 40), st.integers(8, 200), st.integers(8, 70), st.booleans(), st.booleans())
def test_each_form_agrees_with_torchs_own_product(tokens, inputs, outputs, bias, gelu):
    torch.manual_seed(tokens)
    layer = nn.Linear(inputs, outputs, bias).requires_grad_(False)
    x = torch.randn(2, tokens, inputs) * 10 ** torch.randn(2, tokens, 1)  # tokens differ in size
    expected = F.gelu(layer(x)) if gelu else layer(x)
    for form, share in ERRORS.items():
        ours = FrozenLinear(layer, form, gelu)(x)
        assert ((ours - expected).abs() <= share * x.abs().amax(-1, keepdim=True) + 1e-6).all()


@given(st.integers(1, 40), st.integers(8, 70), st.integers(-15, 3))
def test_each_form_agrees_with_torchs_own_gradient_however_small(tokens, outputs, power):
    torch.manual_seed(tokens)
    layer, x = nn.Linear(24, outputs).requires_grad_(False), torch.randn(2, tokens, 24)
    after = torch.randn(2, tokens, outputs) * 10 ** (power + torch.randn(2, tokens, 1))
    (expected,) = torch.autograd.grad(F.gelu(layer(x.requires_grad_())), x, after)
    for form, share in ERRORS.items():
        (ours,) = torch.autograd.grad(FrozenLinear(layer, form, True)(x), x, after)
        assert ((ours - expected).abs() <= share * after.abs().amax(-1, keepdim=True)).all()


@pytest.mark.parametrize("level", [-1.0, 0.0, 1.0])
def test_int8_does_not_overflow_where_every_value_is_the_largest(level):
    layer = nn.Linear(3072, 8, bias=False).requires_grad_(False)
    layer.weight.copy_(torch.tensor([1.0, -1] * 4)[:, None])
    x = torch.full((5, 3072), level)
    assert torch.allclose(FrozenLinear(layer, "int8")(x), layer(x), atol=0.01)


def test_in_int8_each_row_has_its_own_norms_and_is_blind_to_its_neighbours(int8, tiny):
    exact = load_model(tiny["vit"], device="cpu", precision="fp32")
    image = torch.randn(1, 3, 32, 32, generator=torch.Generator().manual_seed(0))

    def logits(model, scale, neighbour):
        beside = Pass([neighbour], scaled_norms(model, 50))
        return model.backend.run([Pass([image], scaled_norms(model, scale)), beside])[0].logits[0]

    ours = logits(int8, 0.5, 0 * image)
    assert torch.equal(ours, logits(int8, 0.5, 100 * image))
    rounding, other_norms = ((ours - logits(exact, scale, image)).abs().max() for scale in (0.5, 1))
    assert 0 < 5 * rounding < other_norms


@pytest.mark.parametrize("method", ["m2a", "cotta"])
def test_an_int8_stream_learns_and_can_be_sent_to_another_process(int8, method):
    stream = Stream(int8, method=method)
    stream.predict(scenes(8))
    assert (stream.stats.step, int8.precision) == (1, "int8")
    assert stream.stats.distance > 0
    assert pickle.loads(pickle.dumps(stream)).predict(scenes(4, 9)) == stream.predict(scenes(4, 9))


def test_int8_works_beside_bf16_as_on_a_cpu_that_computes_in_it(int8, tiny, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    stream = Stream(load_model(tiny["vit"], device="cpu", precision="int8"))
    assert stream.model.backend.network.head.weight.dtype == torch.bfloat16
    ours, expected = (each.predict(scenes(8)) for each in (stream, Stream(int8)))
    assert [p.confidence for p in ours] == pytest.approx([p.confidence for p in expected], abs=0.05)
    assert (stream.stats.step, stream.stats.rejected_updates) == (1, 0)


def test_int8_is_refused_where_it_would_change_nothing(tiny):
    with pytest.raises(ModelError, match="int8 is only for Vision Transformers"):
        load_model(tiny["resnet"], device="cpu", precision="int8", runtime="torch")
    with pytest.raises(ModelError, match="x86 CPU"):
        choose_precision(torch.device("cuda"), "int8")
