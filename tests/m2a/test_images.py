import struct
import subprocess
import sys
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
from m2a.images import FORMATS, MAX_SIDE, decoding_bytes, read_image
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


def tiff_with_tiles(side):
    """16 by 16 grey pixels, in a deflated tile of any size."""
    tags = {256: 16, 257: 16, 258: 8, 259: 8, 262: 1, 322: side, 323: side, 324: 8, 325: 1}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


def with_scans_repeated(times):
    whole = saved(scene(0), "JPEG", progressive=True)
    return whole[:-2] + whole[whole.rindex(b"\xff\xda") : -2] * times + whole[-2:]


def gif_with_a_frame_of(side):
    whole = saved(Image.new("P", (1, 1)), "GIF")
    return whole.replace(b",\0\0\0\0\1\0\1\0", b",\0\0\0\0" + struct.pack("<HH", side, side))


@pytest.mark.parametrize("read", [read_image, decoding_bytes])
def test_a_small_file_that_would_cost_much_is_refused_from_its_header(read, data):
    for source, cause in [
        ((data / "awkward/1x64000000.png").read_bytes(), "a side of over 65,535"),
        (saved(Image.new("1", (MAX_SIDE + 1, 1)), "PNG"), "a side of over"),
        (Image.new("1", (1, MAX_SIDE + 1)), "a side of over"),
        (gif_with_a_frame_of(9000), "over 64,000,000 pixels"),
        (tiff_with_tiles(16384), "tiles of over"),
        (with_scans_repeated(1000), "over 100 scans"),
    ]:
        with pytest.raises(ImageTooLargeError, match=f"costly has {cause}"):
            read(source, "costly")
    with pytest.raises(ImageError, match="nothing is empty"):
        read(b"", "nothing")


def test_transparency_is_white_in_an_image_of_many_bands():
    pixels = np.random.default_rng(0).integers(0, 256, (700, 1000, 4), np.uint8)
    image = Image.fromarray(pixels)
    over_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    assert gap(read_image(saved(image, "TIFF")), over_white) == 0
    assert gap(read_image(image), over_white) == 0
    assert (np.asarray(image) == pixels).all()


MEASURE_PEAKS = """
import os, re, sys
from pathlib import Path
from m2a.images import read_image
from m2a.models.preprocessing import Preprocessing

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

for path in sys.argv[1:]:
    if not os.fork():
        content, before = Path(path).read_bytes(), peak()
        Preprocessing((224, 224), (0, 0, 0), (1, 1, 1)).frame(read_image(content, least_side=448))
        print(peak() - before, flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_decoding_takes_no_more_memory_than_the_header_foretells(data, tmp_path):
    image, exif = scene(0).resize((3000, 2000)).convert("RGBA"), Image.Exif()
    image.putalpha(128)
    exif[0x0112] = 6
    for name, mode, options in [
        ("plain.jpg", "RGB", {}),
        ("progressive.jpg", "CMYK", {"progressive": True}),
        ("alpha.png", "RGBA", {"compress_level": 1}),
        ("deep.png", "I;16", {"compress_level": 1}),
        ("lossless.webp", "RGBA", {"lossless": True, "method": 0, "quality": 0}),
        ("alpha.avif", "RGBA", {"speed": 10, "subsampling": "4:4:4"}),
        ("clear.gif", "L", {"transparency": 0, "disposal": 2}),
        ("plain.bmp", "RGB", {}),
        ("one-strip.tif", "RGBA", {"compression": "tiff_lzw", "strip_size": 2**30}),
    ]:
        source = image.convert("L") if mode == "I;16" else image
        source.convert(mode).save(tmp_path / name, exif=exif, **options)
    paths = [*tmp_path.iterdir(), data / "awkward/8000x8000-rgba.png"]
    printed = subprocess.check_output([sys.executable, "-c", MEASURE_PEAKS, *paths])
    for path, peak in zip(paths, map(int, printed.split()), strict=True):
        assert peak < decoding_bytes(path.read_bytes(), least_side=448) < 5 * peak, path.name
    assert peak < 600e6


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
