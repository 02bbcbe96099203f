"""`m2a.read_video`. What it shares with the feeder is in tests/service/test_feed_sources.py."""

import os
import subprocess
import sys
import time
from itertools import islice

import numpy as np
import pytest

import m2a
from m2a.media.video.decoding import Video
from m2a.media.video.skipping import Skipping
from m2a.media.video.trust import Trust
from tests.support.cameras import behind_login, files, make_clip, mjpeg, picture, web_server
from tests.support.processes import component, free_port


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return make_clip(tmp_path_factory.mktemp("video") / "gate.mp4", seconds=2)


def times(frames):
    return [frame.time for frame in frames]


def test_a_stream_takes_the_frames_and_only_those_are_converted(vit, clip, monkeypatch):
    converted, as_shown = [], Video.as_shown
    monkeypatch.setattr(Video, "as_shown", lambda *both: converted.append(1) or as_shown(*both))
    frames, stream = list(m2a.read_video(clip, fps=2)), m2a.Stream(vit)
    assert (times(frames), len(converted)) == (pytest.approx([0, 0.5, 1, 1.5]), 4)
    assert {(frame.image.mode, frame.image.size) for frame in frames} == {("RGB", (160, 120))}
    assert stream.predict(frames[1], adapt=False) == stream.predict(frames[1].image, adapt=False)


def test_a_variable_rate_gives_each_frame_its_own_time(tmp_path):
    kept = "select=eq(n\\,0)+eq(n\\,1)+eq(n\\,7)+eq(n\\,8)+eq(n\\,150)"
    uneven = make_clip(tmp_path / "uneven.mp4", f"-vf {kept} -vsync vfr", seconds=16)
    assert times(m2a.read_video(uneven)) == pytest.approx([0, 0.1, 0.7, 0.8, 15])
    assert times(m2a.read_video(str(uneven), fps=2)) == pytest.approx([0, 0.7, 15])


def test_a_turned_recording_is_upright_and_a_thermal_one_is_rgb(clip, tmp_path):
    turn = ["-c", "copy", "-metadata:s:v", "rotate=90", tmp_path / "turned.mp4"]
    subprocess.run([component("ffmpeg"), "-nostdin", "-v", "error", "-i", clip, *turn], check=True)
    assert next(m2a.read_video(tmp_path / "turned.mp4")).image.size == (120, 160)
    thermal = make_clip(tmp_path / "a.mkv", "-vf format=gray16le,geq=29000+X -c:v ffv1", seconds=1)
    image = next(m2a.read_video(thermal)).image
    assert (image.mode, np.ptp(np.asarray(image))) == ("RGB", 159)


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    title = os.fsdecode("title=Fjällbacka".encode("latin-1"))
    options = f"-c:v mjpeg -metadata {title} -metadata:s:v {title}"
    path = make_clip(tmp_path / "titled.avi", options, seconds=2)
    assert b"Fj\xe4llbacka" in path.read_bytes()
    assert times(m2a.read_video(path, fps=1)) == pytest.approx([0, 1])


def test_a_cameras_frames_have_unix_times_and_a_folders_follow_its_rate(tmp_path):
    for name in "01":
        (tmp_path / f"{name}.jpg").write_bytes(picture())
    assert times(m2a.read_video(tmp_path, fps=4)) == [0, 0.25]
    with web_server(mjpeg(20)) as moving, web_server(files(tmp_path)) as still:
        for url in (f"http://{moving}/", f"http://{still}/0.jpg"):
            for frame in islice(m2a.read_video(url, fps=10), 3):
                assert frame.time == pytest.approx(time.time(), abs=5)
                assert frame.image.size == (160, 120)


def test_damage_is_a_warning_after_the_last_frame(data):
    with pytest.warns(UserWarning, match="damaged packets"):
        assert len(list(m2a.read_video(data / "awkward/one_bad_packet.mp4"))) == 99


@pytest.mark.parametrize("fps", [-1, float("nan"), float("inf"), "5"])
def test_a_wrong_rate_is_refused_at_once(clip, fps):
    with pytest.raises(m2a.M2AError, match="fps must be a number, 0 or more"):
        m2a.read_video(clip, fps)


def test_a_source_that_cant_be_read_is_named_without_its_password(clip, tmp_path):
    sound = ["-f", "lavfi", "-i", "sine=duration=0.1", tmp_path / "sound.wav"]
    subprocess.run([component("ffmpeg"), "-nostdin", "-v", "error", *sound], check=True)
    with web_server(behind_login(files(clip.parent), "Basic", "farm", "other")) as host:
        for source, cause in [
            (tmp_path / "missing.mp4", "missing.mp4: No such file"),
            (tmp_path / "sound.wav", "sound.wav holds no video"),
            (f"http://farm:hunter2@{host}/gate.mp4", "check the user name and password"),
            (f"rtsp://farm:hunter2@127.0.0.1:{free_port()}/1", "Connection refused"),
            ("rtsp://farm:hunter2#1@127.0.0.1/1", "percent-encode"),
            (b"rtsp://farm:hunter2@127.0.0.1/1", "must be a path or a URL, not bytes"),
        ]:
            with pytest.raises(m2a.M2AError, match=cause) as refusal:
                m2a.read_video(source)
            assert "hunter2" not in str(refusal.value)


def test_it_needs_no_torch_and_names_the_extra_that_it_does_need(clip, tmp_path):
    def run(*arguments):
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
        return subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)

    read = f"from m2a import read_video; print('read'); print(next(read_video({str(clip)!r})).time)"
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError")
    assert run("-c", read).stdout == "read\n0.0\n"
    (tmp_path / "av.py").write_text("raise ModuleNotFoundError")
    advice, done = (
        "reading video needs the `video` extra: pip install 'm2a[video]'\n",
        run("-c", read),
    )
    assert (done.stdout, done.stderr.endswith(advice)) == ("read\n", True)
    assert run("-m", "service.feed", clip).stderr == f"error: {advice}"


@pytest.mark.parametrize(
    ("name", "options", "decoded"),
    [
        ("a.ts", "-c:v libx264 -bf 0 -g 10", 0.5),
        ("a.ts", "-c:v libx265 -x265-params bframes=0:keyint=10:log-level=none", 0.5),
        ("a.mjpeg", "", 0.3),
        ("a.ts", "-c:v libx264 -x264-params bframes=2:b-adapt=0:open-gop=1 -g 10", 1),
        ("a.ts", "-c:v libx264 -bf 0 -g 10 -intra-refresh 1", 1),
    ],
)
def test_a_camera_skips_only_packets_that_its_wanted_frames_dont_need(
    tmp_path, monkeypatch, name, options, decoded
):
    clip = str(make_clip(tmp_path / name, options, seconds=8))
    whole = [
        (time, frame.to_ndarray(format="rgb24")) for time, frame in Video(clip, Trust()).frames()
    ]
    video, packets = Video(clip, Trust()), []
    decode_one = video.decode_one
    monkeypatch.setattr(
        video, "decode_one", lambda packet: packets.append(packet) or decode_one(packet)
    )
    frames = zip(Skipping(video).frames(), whole, strict=True)
    for number, ((seconds, frame), (true_time, pixels)) in enumerate(frames):
        assert seconds == true_time
        if number % 10 == 2:
            assert (frame().to_ndarray(format="rgb24") == pixels).all()
    share = len(list(filter(None, packets))) / len(whole)
    assert share == 1 if decoded == 1 else share < decoded
