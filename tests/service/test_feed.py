import json
import sys

import psutil
import pytest
import yaml

from service.feed.sources import without_secrets
from tests.support.processes import Process, Server, component, eventually, free_port, python
from tests.support.scenes import scenes


@pytest.fixture
def clip(data):
    return next((data / "formats/video").glob("*.mp4"))


def lines(text):
    return [json.loads(line) for line in text.splitlines(True) if line.endswith("\n")]


def feeding(*arguments):
    return Process(sys.executable, "-m", "service.feed", *arguments)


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


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:hunter2@camera/1",
        "rtsp://admin:a@/#hunter2@camera/1",
        "rtsp://camera/user=admin&password=hunter2",
        "http://camera/video?pwd=a@hunter2",
        "admin:hunter2@camera/1",
    ],
)
def test_a_password_is_never_shown(url):
    assert "hunter2" not in without_secrets(url)
