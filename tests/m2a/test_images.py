import struct
import subprocess
import sys
import zlib
from contextlib import suppress
from io import BytesIO

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from m2a.data.files import find_images
from m2a.errors import ImageError, ImageTooLargeError
from m2a.media import FORMATS, MAX_SIDE, decoding_bytes, read_image
from tests.support.scenes import scene


def gap(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


def saved(image, format, **options):
    file = BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def by_ffmpeg(path):
    """Another decoder's reading, over white."""
    with av.open(str(path)) as file:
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


@pytest.mark.parametrize("disposal", [0, 1, 2])
def test_an_animated_png_gives_its_first_frame(disposal):
    animation = saved(scene(0), "PNG", save_all=True, append_images=[scene(1)], disposal=disposal)
    assert gap(read_image(animation), scene(0)) == 0


def test_a_large_jpeg_is_decoded_small():
    assert read_image(saved(scene(0, (2048, 1024)), "JPEG"), least_side=128).size == (256, 128)


def test_too_many_pixels_are_refused_by_name():
    with pytest.raises(ImageTooLargeError, match=r"wide\.png"):
        read_image(saved(scene(0), "PNG"), "wide.png", max_pixels=1000)


def tiff(samples, *, deflate=False, more_tags=()):
    """In the samples' own type and byte order, most of which Pillow can't write."""
    order, (height, width, channels) = samples.dtype.str[0], np.atleast_3d(samples).shape
    strip = zlib.compress(samples.tobytes()) if deflate else samples.tobytes()
    strip += bytes(len(strip) % 2)
    tags = {256: width, 257: height, 258: 8 * samples.itemsize, 259: 8 if deflate else 1}
    tags |= {262: 1 if channels == 1 else 2, 273: 8, 277: channels, 279: len(strip)}
    tags |= {339: 1 + "uif".index(samples.dtype.kind), **dict(more_tags)}
    entries = (struct.pack(f"{order}HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return header + strip + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


def deep_png(samples):
    """16 bits for each channel, written by FFmpeg."""
    layout = {2: "ya16be", 3: "rgb48be", 4: "rgba64be"}[samples.shape[2]]
    encoder = av.CodecContext.create("png", "w")
    encoder.height, encoder.width, encoder.pix_fmt = *samples.shape[:2], layout
    frame = av.VideoFrame(encoder.width, encoder.height, layout)
    frame.planes[0].update(samples.astype(">u2").tobytes())
    return b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None)))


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
        (tiff(np.zeros((16, 16), "<u2"), more_tags={322: 16384, 323: 16384}), "tiles of over"),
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
from m2a.media import read_image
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
        ("animated.png", "RGBA", {"append_images": [image.rotate(180)], "disposal": 1}),
        ("deep.png", "I;16", {"compress_level": 1}),
        ("lossless.webp", "RGBA", {"lossless": True, "method": 0, "quality": 0}),
        ("alpha.avif", "RGBA", {"speed": 10, "subsampling": "4:4:4"}),
        ("clear.gif", "L", {"transparency": 0, "disposal": 2}),
        ("plain.bmp", "RGB", {}),
        ("one-strip.tif", "RGBA", {"compression": "tiff_lzw", "strip_size": 2**30}),
    ]:
        source = image.convert("L") if mode == "I;16" else image
        source.convert(mode).save(tmp_path / name, exif=exif, **options)
    (tmp_path / "deep.tif").write_bytes(tiff(16 * np.asarray(image)[..., :3].astype("<u2")))
    (tmp_path / "unended.jpg").write_bytes((tmp_path / "progressive.jpg").read_bytes()[:-2])
    paths = [*tmp_path.iterdir(), data / "awkward/8000x8000-rgba.png"]
    printed = subprocess.check_output([sys.executable, "-c", MEASURE_PEAKS, *paths])
    for path, peak in zip(paths, map(int, printed.split()), strict=True):
        assert peak < decoding_bytes(path.read_bytes(), least_side=448) < 5 * peak, path.name
    assert peak < 600e6


def test_twelve_bits_in_sixteen_and_a_thermal_frame_keep_their_range(data):
    plain = read_image(data / "awkward/grey8.png")
    assert gap(read_image(data / "awkward/grey12in16.png"), plain) == 0
    thermal = np.asarray(read_image(data / "awkward/thermal.tif"))
    assert len(np.unique(thermal)) > 150
    assert np.corrcoef(thermal.ravel(), np.ravel(plain))[0, 1] > 0.999


COLOURS = np.asarray(scene(0, (64, 48))).astype(int)
GREYS = COLOURS[..., 0]


def grey_of(content):
    return np.asarray(read_image(content))[..., 0]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("deflate", [False, True])
def test_any_depth_reads_as_its_eight_highest_bits(bits, deflate):
    noise = np.random.default_rng(0).integers(0, 1 << bits - 8, COLOURS.shape)
    deep = (COLOURS << bits - 8) + noise
    for kind in ["<u2", ">u2", "<i4", ">i4", "<f4", ">f4"] + ["<i2", ">i2"] * (bits < 16):
        assert gap(grey_of(tiff(deep[..., 0].astype(kind), deflate=deflate)), GREYS) == 0, kind
    for kind in ("<u2", ">u2"):
        assert gap(read_image(tiff(deep.astype(kind), deflate=deflate)), COLOURS) == 0, kind
    turned = tiff(np.rot90(deep).astype("<u2"), deflate=deflate, more_tags={274: 6})
    assert gap(read_image(turned), COLOURS) == 0

    opaque = np.full(GREYS.shape, 65535)
    assert gap(read_image(deep_png(deep)), COLOURS) == 0
    assert gap(read_image(deep_png(np.dstack([deep, opaque]))), COLOURS) == 0
    assert gap(grey_of(deep_png(np.dstack([deep[..., 0], opaque]))), GREYS) == 0
    assert gap(read_image(deep_png(np.dstack([deep, 0 * opaque]))), 255) == 0


@pytest.mark.parametrize("factor", [256, 257])
def test_a_dark_or_murky_picture_that_was_widened_to_sixteen_bits_stays_so(factor):
    for levels in (GREYS // 10, 120 + GREYS // 20):
        assert gap(grey_of(tiff((factor * levels).astype("<u2"))), levels) == 0


@pytest.mark.parametrize(
    "samples",
    [
        (GREYS / 255).astype("<f4"),
        (GREYS / 20 - 5).astype("<f4"),  # degrees Celsius
        (GREYS / 20 + 290).astype("<f4"),  # kelvin
        (GREYS * 4 - 300).astype("<i2"),
        (GREYS * 4 + 7500).astype(">u2"),
        (GREYS * 100 + 10**6).astype("<i4"),
    ],
)
def test_a_thermal_frame_fills_the_levels_despite_hot_and_dead_pixels(samples):
    samples = samples.copy()
    samples[0, :3] = (32767, 0, np.nan if samples.dtype.kind == "f" else 32767)
    levels = grey_of(tiff(samples))[1:]
    assert np.ptp(levels) > 200
    assert np.corrcoef(levels.ravel(), GREYS[1:].ravel())[0, 1] > 0.999


@pytest.mark.parametrize("pedestal", [0, 7000])
def test_brightness_never_jumps_as_the_light_fades(pedestal):
    frames = (pedestal + GREYS * gain for gain in np.geomspace(200, 0.1, 760))  # 1 % apart
    means = [grey_of(tiff(frame.astype("<u2"))).mean() for frame in frames]
    assert np.abs(np.diff(means)).max() < 10


def test_deep_colour_that_pillow_would_misread_is_refused():
    with pytest.raises(ImageError, match="separate planes"):
        read_image(tiff((16 * COLOURS).astype("<u2"), more_tags={284: 2}))
    with pytest.raises(ImageError, match="64-bit"):
        read_image(tiff(GREYS.astype("<f8")))


def test_a_jpeg_without_its_end_marker_and_an_avif_are_read(data):
    plain = read_image(data / "awkward/plain.jpg")
    assert read_image(data / "awkward/no_eoi.jpg") == plain
    assert gap(read_image(data / "awkward/photo.avif"), plain) < 5


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("restart_marker_rows", [0, 1])
def test_a_jpeg_is_read_only_if_no_pixel_is_missing(progressive, restart_marker_rows):
    exif = Image.Exif()
    exif[0x0112] = 6
    options = {"progressive": progressive, "restart_marker_rows": restart_marker_rows}
    whole = saved(scene(0, (48, 40)), "JPEG", exif=exif, **options)
    expected = read_image(whole)
    assert read_image(whole[:-1]) == read_image(whole[:-2]) == expected
    accepted = []
    for length in range(len(whole) - 2):
        with suppress(ImageError):
            accepted.append(read_image(whole[:length]))
    assert len(accepted) <= 2  # the last byte may hold nothing that shows
    assert all(image == expected for image in accepted)


@pytest.mark.parametrize("read", [read_image, decoding_bytes])
def test_other_formats_are_refused_by_name(read, data):
    for content, kind in [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64), "HEIC; save it as JPEG"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic" + bytes(64), "HEIC"),
        ((data / "awkward/one_bad_packet.mp4").read_bytes(), "a video"),
        (saved(scene(0), "JPEG2000"), "JPEG 2000"),
        (saved(scene(0), "PDF"), "a PDF"),
        (saved(scene(0), "PPM"), "a Netpbm file"),
        (b'<?xml version="1.0"?>\n<svg/>', "SVG"),
        (b"<!DOCTYPE html><svg/>", "a web page"),
    ]:
        with pytest.raises(ImageError, match=f"photo.jpg is {kind}"):
            read(content, "photo.jpg")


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


def test_drawing_on_what_was_read_leaves_the_callers_image():
    given = scene(0)
    ImageDraw.Draw(read_image(given)).rectangle((0, 0, 9, 9), "black")
    assert given == scene(0)
