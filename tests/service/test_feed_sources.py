"""What the feeder takes from each kind of source, before any of it is sent."""

import time
from io import BytesIO
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from m2a.errors import DataError
from m2a.media.video.addresses import check_url, without_secrets
from m2a.media.video.source import Source
from m2a.media.video.timing import LiveClock, Thinning, Timeline
from m2a.media.video.trust import Trust
from service.feed.sender import encode
from tests.support.cameras import PART, behind_login, files, make_clip, mjpeg, picture, web_server
from tests.support.scenes import write_masked_frames

CLIPS = {  # each holds 4 seconds at 10 frames a second
    "index-last.mp4": "-c:v libx264 -qp 0",
    "index-first.mp4": "-movflags +faststart",
    "fragments.mp4": "-movflags frag_keyframe+empty_moov -g 10",
    "b-frames.avi": "-c:v libx264 -bf 2",
    "raw.h264": "-bf 2",
    "clip.mkv": "",
    "clip.ts": "-c:v libx264 -g 10",
    "wrapping.ts": "-c:v libx264 -output_ts_offset 95441",
    "vod.m3u8": "-g 10 -hls_time 1 -hls_list_size 0",
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    for name, options in CLIPS.items():
        make_clip(folder / name, options)
    return folder


def opened(address, fps=0, recorded_fps=None, told=None):
    tell = ([] if told is None else told).append
    return Source(str(address), fps, recorded_fps, tell, Trust()).open()


def times(shots):
    return [shot.time for shot in shots]


def steps(count, fps):
    return pytest.approx([number / fps for number in range(count)], abs=0.002)


@pytest.mark.parametrize("name", CLIPS)
def test_a_recording_gives_its_frames_at_their_times(clips, name):
    told = []
    assert times(opened(clips / name, told=told).shots) == steps(40, 10)
    assert times(opened(clips / name, fps=2).shots) == steps(8, 2)
    assert told == []


@pytest.mark.parametrize("name", CLIPS)
@pytest.mark.parametrize(("ranges", "length"), [(True, True), (False, True), (False, False)])
def test_a_finished_recording_on_a_web_server_is_read_as_a_file(clips, name, ranges, length):
    with web_server(files(clips, ranges, length)) as host:
        reading = opened(f"http://{host}/{name}")
        assert not reading.live
        assert times(reading.shots) == steps(40, 10)


def test_a_broken_download_resumes_where_it_can_and_else_is_an_error(clips):
    with web_server(files(clips, ranges=True, hang_up_after=30_000)) as host:
        assert times(opened(f"http://{host}/index-first.mp4").shots) == steps(40, 10)
    with web_server(files(clips, hang_up_after=30_000)) as host, pytest.raises(DataError):
        list(opened(f"http://{host}/index-first.mp4").shots)


def test_a_playlists_missing_segment_is_named(tmp_path):
    playlist, told = make_clip(tmp_path / "vod.m3u8", CLIPS["vod.m3u8"]), []
    (tmp_path / "vod1.ts").unlink()
    assert len(list(opened(playlist, told=told).shots)) == 30
    assert f"{playlist} has no frames for 1.0 s of its time" in told


@pytest.mark.parametrize("muxer", ["mjpeg", "mpjpeg"])
def test_a_recording_without_timestamps_says_so_and_takes_its_rate(tmp_path, muxer):
    clip, told = make_clip(tmp_path / "clip.mjpeg", f"-f {muxer}"), []
    assert len(list(opened(clip, told=told).shots)) == 40
    assert "--recorded-fps" in told[0]
    with web_server(files(tmp_path)) as host:
        assert times(opened(f"http://{host}/clip.mjpeg", 2, recorded_fps=10).shots) == steps(8, 2)


@pytest.mark.parametrize("offset", [0, 5000])
def test_time_runs_on_where_a_recordings_clock_was_reset(clips, tmp_path, offset):
    second = make_clip(tmp_path / "second.ts", f"{CLIPS['clip.ts']} -output_ts_offset {offset}")
    (tmp_path / "joined.ts").write_bytes((clips / "clip.ts").read_bytes() + second.read_bytes())
    assert times(opened(tmp_path / "joined.ts", fps=2).shots) == steps(16, 2)


def test_a_variable_rate_and_rounded_timestamps_keep_their_frames(tmp_path):
    slowing = make_clip(tmp_path / "slowing.mp4", "-vf select=lt(t\\,2)+not(mod(n\\,5)) -vsync vfr")
    assert times(opened(slowing, fps=2).shots) == steps(8, 2)
    assert times(opened(make_clip(tmp_path / "a.mkv", "", 1, 30), fps=30).shots) == steps(30, 30)


def test_swapped_timestamps_cost_no_frames():
    timeline = Timeline(0.1)
    stamps = [0, *((3 * group + place) / 10 for group in range(30) for place in (3, 1, 2))]
    seconds = [timeline.place(stamp) for stamp in stamps]
    assert seconds[-1] == pytest.approx(9, abs=0.3)
    assert np.diff(seconds[3:]) == pytest.approx(0.1)


@given(st.lists(st.none() | st.floats(-1e6, 1e6)), st.booleans())
def test_time_never_runs_back_whatever_the_timestamps(stamps, may_jump):
    timeline = Timeline(0.04, may_jump)
    seconds = [0, *map(timeline.place, stamps)]
    assert seconds == sorted(seconds)


@pytest.mark.parametrize("stamped_rate", [25, 5, 1])
@pytest.mark.parametrize("fps", [2, 5])
def test_a_cameras_fps_counts_real_seconds_whatever_it_stamps(stamped_rate, fps):
    clock, thinning = LiveClock(slack=1), Thinning(fps, jittery=True)
    arrivals = np.arange(500) / 5 + np.random.default_rng(0).uniform(0, 0.05, 500)
    seconds = [clock.correct(number / stamped_rate, now) for number, now in enumerate(arrivals)]
    assert sum(map(thinning.takes, seconds)) == pytest.approx(100 * fps, abs=fps + 1)


@pytest.mark.parametrize(
    "part",
    [
        PART,
        b"--frame\r\nContent-Type: image/jpeg\r\n\r\n{jpeg}\r\n",
        PART.replace(b"--frame", b"frame"),
        PART.replace(b"image/jpeg", b"image/jpg"),
        PART.replace(b"\r\n", b"\n"),
        b"--frame\r\n\r\n{jpeg}\r\n",
        b"{jpeg}",
    ],
)
def test_an_mjpeg_cameras_time_is_the_real_one_whatever_its_boundaries(part):
    with web_server(mjpeg(10, part)) as host:
        reading = opened(f"http://{host}/video", fps=4)
        shots, received = zip(
            *((shot, time.time()) for shot in islice(reading.shots, 4)), strict=True
        )
    assert reading.live
    assert times(shots) == pytest.approx([at - received[0] for at in received], abs=0.5)
    assert all(seconds >= number / 4 - 0.001 for number, seconds in enumerate(times(shots)))
    assert Image.open(BytesIO(encode(shots[-1].picture()))).size == (160, 120)


@pytest.mark.parametrize(
    ("path", "kind", "length", "login"),
    [
        ("snapshot.jpg", "JPEG", True, "Basic"),
        ("snapshot.jpg", "JPEG", False, "Digest"),
        ("image.cgi?channel=1", "PNG", True, "Digest"),
        ("picture", "WEBP", False, "Basic"),
    ],
)
def test_a_snapshot_url_is_polled(tmp_path, path, kind, length, login):
    file = tmp_path / path.split("?")[0]
    file.write_bytes(picture(0, kind))
    with web_server(behind_login(files(tmp_path, length=length), login, "farm", "a#b")) as host:
        reading = opened(f"http://farm:a%23b@{host}/{path}", fps=20)
        for number, shot in enumerate(islice(reading.shots, 4)):
            assert encode(shot.picture()) == picture(number, kind)
            assert shot.number == number
            assert shot.time >= number / 20 - 0.001
            file.write_bytes(picture(number + 1, kind))
        assert reading.live
        with pytest.raises(DataError, match=r"401.*check the user name and password"):
            opened(f"http://farm:wrong@{host}/{path}")


def test_deep_grey_keeps_its_levels_and_wide_pixels_become_square(tmp_path):
    def first_frame(name, options):
        shot = next(opened(make_clip(tmp_path / name, options, seconds=1)).shots)
        return Image.open(BytesIO(encode(shot.picture())))

    thermal = first_frame("thermal.mkv", "-vf format=gray16le,geq=29000+X -c:v ffv1")
    assert np.asarray(thermal)[0].tolist() == list(range(29_000, 29_160))
    assert first_frame("wide.mp4", "-vf setsar=2").size == (320, 120)


def test_masks_beside_images_are_left_out_and_counted(tmp_path):
    write_masked_frames(tmp_path / "day", count=3)
    images = [str(tmp_path / f"day/images/{number}.png") for number in range(3)]
    for folder in (tmp_path, tmp_path / "day"):
        told = []
        assert [shot.about["file"] for shot in opened(folder, told=told).shots] == images
        assert told == ["left out 3 files in masks/, beside images/"]
    assert len(list(opened(tmp_path / "day/masks").shots)) == 3


@pytest.mark.parametrize("password", ["hun#ter", "12#hunter", "hun/ter", "hun?ter", "h@un#ter"])
def test_an_unescaped_password_is_refused_without_being_shown(password):
    with pytest.raises(DataError, match="percent-encode") as refusal:
        check_url(f"rtsp://admin:{password}@127.0.0.1/1")
    assert "hun" not in str(refusal.value)
    assert "ter" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@camera/1",
        "rtsp://admin:a@/#hunter2@camera/1",
        "rtsp://admin:a@hunter2/b@camera/1",
        "rtsp://admin:hunter2",
        "rtsp://camera/user=admin&password=hunter2",
        "rtsp://camera/password:a@hunter2",
        "http://camera/video?pwd=a@hunter2",
        "admin:hunter2@camera/1",
        "camera/video?pwd=hunter2",
    ],
)
def test_a_password_is_never_shown(url):
    assert "hunter2" not in without_secrets(url)
