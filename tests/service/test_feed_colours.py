"""HDR and wide gamuts, in videos and stills, give the colours of an ordinary recording."""

import struct
import subprocess
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from m2a.media import read_image
from tests.service.test_feed import lines
from tests.support.processes import component, python

COLOURS = [(200, 40, 40), (40, 160, 60), (40, 60, 200), (255, 255, 255)]
BT709 = "zscale=tin=bt709:pin=bt709:min=bt709:rin=tv:npl=203"
WIDE = "-color_primaries bt2020 -colorspace bt2020nc"
PQ = f"-vf {BT709}:t=smpte2084:p=bt2020:m=bt2020nc,format=yuv420p10le -color_trc smpte2084"
VIDEOS = {
    "pq.mkv": f"{PQ} {WIDE}",
    "p3.mkv": PQ.replace("p=bt2020", "p=smpte432") + " " + WIDE.replace("bt2020 ", "smpte432 "),
    "wide.mkv": f"-vf {BT709}:p=bt2020:m=bt2020nc,format=yuv420p10le {WIDE}",
    "full-601.mkv": f"-vf {BT709}:m=170m:r=pc -colorspace smpte170m -color_range pc",
}


def convert(source, options, target):
    command = [component("ffmpeg"), "-v", "error", "-i", source, "-frames:v", "1"]
    subprocess.run([*command, *options.split(), target], check=True, stdin=subprocess.DEVNULL)
    return target


def errors(image):
    return np.abs(np.asarray(image, int)[32, 16::32] - COLOURS)


def test_a_recording_of_any_kind_is_sent_in_ordinary_colours(server, data, tmp_path):
    sets = data / "awkward/sets"
    clips = [
        convert(sets / "sdr.mp4", options, tmp_path / name) for name, options in VIDEOS.items()
    ]
    rows = [f"{clip.name},{clip}" for clip in (*clips, sets / "hlg.mp4", sets / "sdr.mp4")]
    (tmp_path / "cameras.csv").write_text("\n".join(["stream,source", *rows]))
    flags = ["--url", server.url, "--no-adapt", "--save-frames", tmp_path / "saved"]
    done = python("service.feed", "--cameras", tmp_path / "cameras.csv", *flags)
    worst = {line["stream"]: errors(Image.open(line["saved"])).max() for line in lines(done.stdout)}
    assert worst == pytest.approx({row.split(",")[0]: 0 for row in rows}, abs=8)
    for name in worst:
        server.stream(name).call("DELETE", "/streams")


def test_an_hdr_avif_is_read_in_ordinary_colours(data, tmp_path):
    options = f"{PQ} {WIDE} -cpu-used 8 -crf 5"
    image = read_image(convert(data / "awkward/sets/sdr.mp4", options, tmp_path / "a.avif"))
    assert errors(image).mean() < 8  # Pillow hands over only eight of its bits


def test_an_hdr_pngs_highlights_stay_apart_and_leave_its_shadows():
    def shown(*signals):
        tags, file = PngImagePlugin.PngInfo(), BytesIO()
        tags.add(b"cICP", struct.pack("4B", 9, 16, 0, 1))
        Image.fromarray(np.uint8([signals])).convert("RGB").save(file, "PNG", pnginfo=tags)
        return np.asarray(read_image(file.getvalue()))[0, :, 0].tolist()

    grey, white, bright, brightest = 97, 148, 166, 192  # in PQ: 26, 203, 400 and 1,000 nits
    assert shown(grey, white) == pytest.approx([109, 255], abs=2)
    levels = shown(grey, white, bright, brightest)
    assert levels[0] == pytest.approx(109, abs=2)
    assert 220 < levels[1] < levels[2] - 5 < levels[3] - 10
