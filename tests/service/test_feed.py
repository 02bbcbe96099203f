import json
import os
import sys

import psutil
import pytest
import yaml

from m2a import Client
from service.feed.__main__ import Options
from tests.support.cameras import files, make_clip, mjpeg, picture, web_server
from tests.support.processes import Process, Server, component, eventually, free_port, python
from tests.support.scenes import scenes


@pytest.fixture
def clip(data):
    return next((data / "formats/video").glob("*.mp4"))


def lines(text):
    return [json.loads(line) for line in text.splitlines(True) if line.endswith("\n")]


def feeding(*arguments, **options):
    return Process(sys.executable, "-m", "service.feed", *arguments, **options)


def test_a_file_waits_for_the_server_and_loses_no_frame(tiny, tmp_path, clip):
    port = free_port()
    with feeding(clip, "--url", f"127.0.0.1:{port}", "--fps", 2, "--batch-size", 4) as feeder:
        eventually(lambda: "no server answers" in feeder.errors)
        with Server(tiny["vit"], tmp_path, port=port).ready() as server:
            assert feeder.process.wait(120) == 0
            times = [line["time"] for line in lines(feeder.output)]
            assert len(times) == server.stream("default").state()["frames"] > 4
    assert times == pytest.approx([n / 2 for n in range(len(times))], abs=0.11)


def test_a_folders_bad_file_is_named_and_costs_no_other(server, stream, tmp_path):
    for number, frame in enumerate([*scenes(11), b"text"]):
        (tmp_path / f"{number}.png").write_bytes(frame)
    done = python(
        "service.feed", tmp_path, "--url", server.url, "--stream", stream.name, "--batch-size", 8
    )
    assert [line["file"] for line in lines(done.stdout)] == [
        str(tmp_path / f"{n}.png") for n in range(11)
    ]
    assert "11.png" in done.stderr


def test_a_farm_outlives_a_restarted_camera_a_dead_one_and_the_server(tiny, tmp_path, clip):
    camera, dead, port = (free_port() for _ in range(3))
    users = [
        {
            "user": "farm",
            "pass": "hunter2",
            "permissions": [{"action": "read"}, {"action": "publish"}],
        }
    ]
    config = {
        "rtspAddress": f"127.0.0.1:{camera}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": users,
        "paths": {"all_others": None},
    }
    (tmp_path / "mediamtx.yml").write_text(
        yaml.safe_dump(config | dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False))
    )
    urls = [f"rtsp://farm:hunter2@127.0.0.1:{at}/tank" for at in (dead, camera)]
    (tmp_path / "cameras.csv").write_text(f"stream,source,fps\ndead,{urls[0]},\ntank,{urls[1]},0\n")
    publish = [
        "-nostdin",
        "-re",
        "-stream_loop",
        -1,
        "-i",
        clip,
        "-an",
        "-c",
        "copy",
        "-rtsp_transport",
        "tcp",
        "-f",
        "rtsp",
        urls[1],
    ]

    def more_answers(count):
        wanted = len(lines(feeder.output)) + count
        eventually(lambda: len(lines(feeder.output)) >= wanted)
        return psutil.Process(feeder.process.pid).memory_info().rss

    memory = []
    with feeding("--cameras", tmp_path / "cameras.csv", "--url", f"127.0.0.1:{port}") as feeder:
        for _ in range(2):
            with Process(component("mediamtx"), cwd=tmp_path) as rtsp:
                eventually(lambda: "[RTSP]" in rtsp.output)
                with (
                    Process(component("ffmpeg"), *publish),
                    Server(tiny["vit"], tmp_path / "state", port=port) as server,
                ):
                    memory.append(more_answers(50))
                    server.stop()
                    eventually(lambda: "dropped" in feeder.errors)
        assert {line["stream"] for line in lines(feeder.output)} == {"tank"}
        assert lines(feeder.output)[-1]["dropped"] > 0
        assert f"dead: can't read rtsp://127.0.0.1:{dead}" in feeder.errors
        assert "hunter2" not in feeder.output + feeder.errors
    assert memory[1] - memory[0] < 30 << 20


def test_a_damaged_packet_costs_one_frame_and_is_counted(server, stream, data):
    clip, flags = data / "awkward/one_bad_packet.mp4", ["--fps", 0, "--batch-size", 16]
    done = python("service.feed", clip, "--url", server.url, "--stream", stream.name, *flags)
    assert len(lines(done.stdout)) == stream.state()["frames"] == 99
    assert (done.returncode, done.stderr) == (0, f"{stream.name}: damaged packets in {clip}: 1\n")


def test_a_recording_that_fails_midway_sends_its_last_batch_and_exits_with_1(server, tmp_path):
    whole = make_clip(tmp_path / "whole.mkv", "-c:v mjpeg -q:v 5").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) * 45 // 100])
    flags = ["--stream", server.stream().name, "--fps", 2, "--batch-size", 64]
    done = python("service.feed", tmp_path / "cut.mkv", "--url", server.url, *flags)
    assert [line["time"] for line in lines(done.stdout)] == [0, 0.5, 1, 1.5]
    assert done.returncode == 1
    assert "is cut short" in done.stderr


def test_a_recording_on_a_web_server_is_sent_once_and_whole(server, stream, tmp_path):
    make_clip(tmp_path / "clip.mp4", seconds=2)
    with web_server(files(tmp_path)) as host:
        flags = ["--url", server.url, "--stream", stream.name, "--fps", 0]
        done = python("service.feed", f"http://{host}/clip.mp4", *flags)
    assert [line["frame"] for line in lines(done.stdout)] == list(range(20))
    assert (done.returncode, done.stderr) == (0, "")


def test_a_live_playlist_loses_no_frame_and_is_not_sent_again_when_it_ends(
    server, stream, tmp_path
):
    playlist = make_clip(tmp_path / "live.m3u8", "-g 10 -hls_time 1 -hls_list_size 0", seconds=9)
    finished = playlist.read_text()
    playlist.write_text(finished[: finished.index("live6.ts\n") + 9])
    asked, serve = [], files(tmp_path)
    flags = ["--url", server.url, "--stream", stream.name, "--fps", 2]
    with (
        web_server(lambda request: (asked.append(request.path), serve(request))) as host,
        feeding(f"http://{host}/live.m3u8", *flags) as feeder,
    ):
        eventually(lambda: "/live6.ts" in asked)
        (tmp_path / "next").write_text(finished)
        (tmp_path / "next").replace(playlist)
        eventually(lambda: asked.count("/live0.ts") == 2 and len(lines(feeder.output)) >= 10)
        # FFmpeg joins a live playlist three segments from its end.
        assert [line["frame"] for line in lines(feeder.output)] == list(range(0, 50, 5))
        assert lines(feeder.output)[-1]["dropped"] == 0


def test_mjpeg_and_snapshot_cameras_run_beside_a_mistyped_one(server, tmp_path):
    (tmp_path / "snapshot.jpg").write_bytes(picture())
    names = [server.stream().name for _ in range(3)]
    with web_server(mjpeg(20)) as moving, web_server(files(tmp_path)) as still:
        (tmp_path / "cameras.csv").write_text(
            f"stream,source\n{names[0]},http://{moving}/\n{names[1]},http://{still}/snapshot.jpg\n"
            f"{names[2]},http://admin:hunter#2@{still}/\n"
        )

        def sent(name):
            return [line for line in lines(feeder.output) if line["stream"] == name]

        flags = ["--url", server.url, "--fps", 4]
        with feeding("--cameras", tmp_path / "cameras.csv", *flags) as feeder:
            eventually(lambda: len(sent(names[0])) > 3 and len(sent(names[1])) > 3)
            assert {"received", "dropped", "damaged"} <= sent(names[0])[0].keys()
            assert "percent-encode" in feeder.errors
            assert "reconnecting" not in feeder.errors
            assert "hunter" not in feeder.errors


def test_the_end_of_a_password_with_a_space_is_not_shown():
    done = python("service.feed", "rtsp://admin:my", "hunter2@127.0.0.1/1")
    assert "quote a source" in done.stderr
    assert "hunter2" not in done.stderr


def test_only_its_own_variables_count_and_a_null_region_is_the_whole_frame(monkeypatch):
    for name, value in {"THRESHOLD": "0.7", "SAVE_FRAMES": "false", "MQTT_TOPIC": "farm\n"}.items():
        monkeypatch.setenv(f"M2A_{name}", value)
    options = Options(_cli_parse_args=["a,[b].mp4", "--roi", "null", "--no-adapt"])
    assert options.query == {"stream": "default", "adapt": False, "roi": "null"}
    assert (options.source, options.save_frames, options.mqtt_topic) == ("a,[b].mp4", None, "farm")


def test_a_full_server_is_quoted(tiny, tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/0.jpg").write_bytes(picture())
    with Server(tiny["vit"], tmp_path / "state", "--max-streams", 1).ready() as server:
        first = server.stream()
        first.predict(scenes(1))
        with feeding(tmp_path / "frames", "--url", server.url) as feeder:
            eventually(lambda: "raise --max-streams; waiting" in feeder.errors)
            first.call("DELETE", "/streams")
            assert feeder.process.wait(120) == 0
            assert len(lines(feeder.output)) == 1


def test_a_file_chooses_each_cameras_model_but_not_with_a_cameras_key(tiny, tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/0.jpg").write_bytes(picture())
    (tmp_path / "cameras.csv").write_text("stream,source,model\ngate,frames,\ntank,frames,other\n")
    keys = {"M2A_API_KEY": "the-operators", "M2A_CAMERA_KEY": "the-cameras"}
    with Server(tiny["vit"], tmp_path, "--model", f"other={tiny['resnet']}", env=keys) as server:
        feed = ["service.feed", "--cameras", tmp_path / "cameras.csv", "--url", server.ready().url]
        done, refused = (python(*feed, env=os.environ | {name: keys[name]}) for name in keys)
        models = [each["fingerprint"] for each in Client(server.url, key="the-operators").models()]
    assert refused.returncode == 1
    assert "can't choose its model: a camera's key can only predict" in refused.stderr
    found = {line["stream"]: line["model"] for line in lines(done.stdout)}
    assert found == dict(zip(["gate", "tank"], models, strict=True))
