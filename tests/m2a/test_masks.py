import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from m2a import Settings, Stream, load_model
from m2a.adapt.masks import FAMILIES, Masker
from tests.support.scenes import scenes

sides, shares, seeds = st.integers(16, 64), st.floats(0.05, 0.6), st.integers(0, 999)


def masker(seed=0, **settings):
    return Masker(Settings(**settings), torch.Generator().manual_seed(seed))


@pytest.mark.parametrize(("view", "side"), [(1, 71), (2, 100)])
def test_the_default_patch_is_one_square_of_the_papers_size(view, side):
    hidden = masker().views(torch.ones(1, 3, 224, 224))[view][0] == 0
    assert (hidden == hidden[0]).all()
    assert (hidden[0].sum(), hidden[0].any(0).sum(), hidden[0].any(1).sum()) == (
        side**2,
        side,
        side,
    )


@given(seeds)
def test_several_squares_keep_apart(seed):
    assert (masker(seed, patches=4).mask(torch.ones(1, 224, 224), 0.2) == 0).sum() == 4 * 50**2


def test_aligned_patches_hide_whole_tokens():
    hidden = masker(aligned=True).mask(torch.ones(1, 224, 224), 0.2) == 0
    tokens = hidden.view(14, 16, 14, 16).float().mean((1, 3))
    assert sorted(tokens.flatten().tolist()) == [0] * 157 + [1] * 39


@given(sides, sides, shares, seeds)
def test_pixel_hides_its_share_in_every_channel(height, width, share, seed):
    hidden = masker(seed, family="pixel").mask(torch.ones(3, height, width), share) == 0
    assert (hidden == hidden[0]).all()
    assert hidden[0].sum() == round(share * (height * width))


@given(sides, sides, shares, st.sampled_from(["all", "low", "high"]))
def test_frequency_masks_zero_their_share_of_the_bands_pairs(height, width, share, band):
    impulse = torch.zeros(1, height, width)
    impulse[0, 0, 0] = 1  # its spectrum is 1 everywhere
    spectrum = torch.fft.fft2(masker(family=f"{band}-freq").mask(impulse, share))[0].abs()
    u, v = torch.meshgrid(
        *(torch.fft.fftfreq(n, 1 / n).round().long() for n in (height, width)), indexing="ij"
    )
    low = 16 * (u**2 + v**2) <= height**2 + width**2
    paired = (2 * u % height != 0) | (2 * v % width != 0)
    in_band = paired & {"all": paired, "low": low, "high": ~low}[band]
    zeroed = spectrum < 0.5
    assert torch.allclose(spectrum, (~zeroed).float(), atol=1e-4)
    assert not (zeroed & ~in_band).any()
    assert zeroed.sum() == 2 * math.ceil(round(share * (int(in_band.sum()) // 2), 6))


@pytest.mark.parametrize("family", FAMILIES)
def test_masks_are_fresh_for_each_image_and_leave_the_first_view_alone(family):
    images = torch.rand(1, 3, 32, 32).repeat(2, 1, 1, 1)
    before = images.clone()
    views = masker(family=family).views(images)
    assert torch.equal(views[0], before)
    assert not torch.equal(*views[2])


def test_the_frames_own_mean_can_be_the_fill():
    image = torch.rand(3, 32, 32)
    masked = masker(fill="frame-mean").mask(image, 0.2)
    assert torch.allclose(masked[:, (masked != image).all(0)], image.mean((1, 2))[:, None])


@pytest.mark.parametrize("family", FAMILIES)
@given(seeds, st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_a_batch_is_masked_as_its_images_are_one_by_one(family, seed, frames, patches, aligned):
    settings = {"family": family, "patches": patches, "aligned": aligned, "fill": "frame-mean"}
    images, alone = torch.rand(frames, 3, 24, 40), masker(seed, **settings)
    expected = [torch.stack([alone.mask(each, share) for share in (0.1, 0.2)]) for each in images]
    views = masker(seed, **settings).views(images)
    assert torch.allclose(torch.stack(views[1:], 1), torch.stack(expected), atol=1e-5)


def test_a_family_can_still_be_a_function_of_one_image(monkeypatch):
    monkeypatch.setitem(FAMILIES, "pixel", lambda masker, image, share: share * image)
    views = masker(family="pixel").views(torch.ones(2, 3, 8, 8))
    assert [view.mean().item() for view in views] == pytest.approx([1, 0.1, 0.2])


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_default_step_has_no_product_that_cuda_would_need_a_compiler_for(tiny, kind):
    inner_sizes = []

    class Products(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, arguments=(), options=None):
            if operation is torch.ops.aten.bmm.default:
                inner_sizes.append(arguments[0].shape[2])
            return operation(*arguments, **(options or {}))

    stream = Stream(load_model(tiny[kind], device="cpu", precision="fp32"))
    with Products():
        for count in (1, 8):
            stream.predict(scenes(count))
    assert min(inner_sizes) > 1  # torch gives Triton those of size 1
