"""What Python callers pass to a `Stream`, rightly and wrongly."""

import pickle
import subprocess
import sys
from importlib.metadata import version
from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from m2a import M2AError, Stream
from m2a.media import encode_png, read_image
from tests.support.scenes import scene, scenes


@given(
    size=st.tuples(st.integers(5, 9), st.integers(5, 9)),
    mode=st.sampled_from(["L", "RGB", "RGBA"]),
    layout=st.sampled_from(["plain", "first", "last"]),
    dtype=st.sampled_from([np.uint8, np.float16, np.float32, np.float64]),
    as_tensor=st.booleans(),
)
def test_an_array_is_the_image_that_it_was_made_from(size, mode, layout, dtype, as_tensor):
    image = Image.frombytes(mode, size, np.random.default_rng(size).bytes(4 * 81))
    array = np.array(image) if layout == "plain" else np.atleast_3d(np.array(image))
    array = array.transpose(2, 0, 1) if layout == "first" else array
    array = array if dtype is np.uint8 else (array / 255).astype(dtype)
    found = read_image(torch.from_numpy(array) if as_tensor else array)
    assert np.array_equal(found, read_image(encode_png(image)))


def test_a_single_image_of_any_kind_is_a_batch_of_one(vit, tmp_path):
    image, path = scene(0), tmp_path / "a.png"
    image.save(path)
    tensor = (torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255).requires_grad_()
    content = path.read_bytes()
    files = [path, str(path), content, bytearray(content), BytesIO(content)]
    for single in [image, np.array(image), tensor, *files]:
        assert Stream(vit).predict(single) == Stream(vit).predict([image])


def test_a_batch_may_be_an_array_or_any_iterable(vit):
    pixels = np.stack([scene(n) for n in range(3)])
    tensor = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    for batch in (pixels, tensor, list(pixels), iter(scenes(3)), np.array(scenes(3), object)):
        assert Stream(vit).predict(batch) == Stream(vit).predict(scenes(3))
    assert Stream(vit).predict(pixels[:0]) == []


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (None, "^images must be a path, .* not None"),
        ([scene(0), 7], r"^images\[1\] must be a path, .* not 7"),
        ("missing.jpg", "^missing.jpg can't be read"),
        (Image.new("RGB", (0, 0)), "no pixels"),
        (np.zeros((3, 8, 3), np.uint8), "first or last"),
        (np.zeros((8, 8, 8), np.uint8), r"shape \(8, 8, 8\)"),
        (np.zeros((0, 8), np.uint8), r"shape \(0, 8\)"),
        ([torch.zeros(1, 3, 8, 8)], r"^images\[0\] has the shape"),
        (np.zeros((8, 8, 3), np.uint16), "uint16"),
        (torch.full((2, 3, 8, 8), -1.0, dtype=torch.bfloat16), r"^images\[0\] .* normalised"),
        (np.full((8, 8, 3), 200.0), "divide levels by 255"),
        (np.full((8, 8), np.nan), "finite"),
    ],
)
def test_what_isnt_clearly_an_image_is_refused_by_name(vit, images, message):
    stream = Stream(vit)
    with pytest.raises(M2AError, match=message):
        stream.predict(images)
    assert stream.stats.frames == 0


@pytest.mark.parametrize(
    "wrong",
    [
        {"top_k": 0},
        {"top_k": None},
        {"top_k": 1.5},
        {"adapt": "false"},
        {"threshold": 50},
        {"roi": [0, 0, 32, 32]},
        {"views": 2},
    ],
)
def test_a_wrong_option_is_named_before_anything_is_learned(vit, wrong):
    stream = Stream(vit)
    with pytest.raises(M2AError, match=next(iter(wrong))):
        stream.predict(scenes(4), **wrong)
    assert stream.stats.frames == 0


@pytest.mark.parametrize("model", ["timm/resnet50.a1_in1k", None, torch.nn.Linear(2, 2)])
def test_a_stream_needs_a_loaded_model(model):
    with pytest.raises(M2AError, match=r"model must be what m2a\.load_model"):
        Stream(model)


@pytest.mark.parametrize("method", ["save", "restore"])
def test_a_wrong_path_is_our_error_and_still_the_systems(vit, tmp_path, method):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").write_text("text")
    call = getattr(Stream(vit), method)
    wrong = {"no/x": FileNotFoundError, "folder": IsADirectoryError, "file/x": NotADirectoryError}
    for name, kind in wrong.items():
        with pytest.raises(kind, match=name) as caught:
            call(tmp_path / name)
        assert isinstance(pickle.loads(pickle.dumps(caught.value)), M2AError)
    for path in (None, "", b"a snapshot"):
        with pytest.raises(M2AError, match="path must be"):
            call(path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "folder"]


def test_a_file_that_is_no_snapshot_is_named(vit):
    with pytest.raises(M2AError, match=r"test_arguments\.py: this isn't a whole m2a snapshot"):
        Stream(vit).restore(__file__)


def test_the_version_needs_no_torch():
    code = "import m2a, sys; print(m2a.__version__, 'torch' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == [version("m2a"), "False"]
