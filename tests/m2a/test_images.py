from contextlib import suppress
from io import BytesIO

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from m2a.data.samples import find_images
from m2a.errors import ImageError, ImageTooLargeError
from m2a.images import FORMATS, read_image
from tests.support.scenes import scene


def gap(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def saved(image, format, **options):
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def by_ffmpeg(path):
    """Another decoder's reading, over white."""
    with av.open(str(path), metadata_errors="ignore") as file:
        pixels = next(file.decode(video=0)).to_ndarray(format="rgba").astype(float)
    return pixels[..., :3] * pixels[..., 3:] / 255 + 255 - pixels[..., 3:]


def test_every_sample_format_reads_as_another_decoder_reads_it(data):
    paths = [path for path in find_images(data / "formats") if path.parent.name != "exif"]
    animation = data / "formats/pillow/iss634.webp"  # FFmpeg reads no animated WebP
    paths.remove(animation)
    assert read_image(animation).size == (245, 245)
    assert len(paths) > 20
    gaps = {path.name: gap(read_image(path), by_ffmpeg(path)) for path in paths}
    assert {name: value for name, value in gaps.items() if value > 3} == {}


def test_all_eight_orientations_come_out_upright(data):
    images = [read_image(path) for path in find_images(data / "formats/exif")]
    assert len(images) == 8
    for image in images:
        assert image.size == image.info["size"] == images[0].size
        assert gap(image, images[0]) < 5  # each shows its own number


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_turns_the_size_too(format):
    upright, exif = scene(0, (640, 320)), Image.Exif()
    exif[0x0112] = 6
    image = read_image(saved(upright.rotate(90, expand=True), format, exif=exif), least_side=64)
    assert image.info["size"] == (640, 320)
    assert gap(image.resize((640, 320)), upright) < 3


def test_a_large_jpeg_is_decoded_small():
    assert read_image(saved(scene(0, (2048, 1024)), "JPEG"), least_side=128).size == (256, 128)


def test_too_many_pixels_are_refused_by_name():
    with pytest.raises(ImageTooLargeError, match=r"wide\.png"):
        read_image(saved(scene(0), "PNG"), "wide.png", max_pixels=1000)


@given(st.sampled_from(FORMATS), st.floats(0, 0.9))
def test_a_truncated_file_is_refused(format, share):
    whole = saved(scene(0, (64, 64)), format)
    with pytest.raises(ImageError, match="cut"):
        read_image(whole[: int(share * len(whole))], "cut")


@given(st.sampled_from(FORMATS), st.integers(0, 200), st.integers(0, 255))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_rgb_or_an_image_error(format, place, value):
    damaged = bytearray(saved(scene(0), format))
    damaged[place] = value
    with suppress(ImageError):
        assert read_image(bytes(damaged), max_pixels=10**6).mode == "RGB"
