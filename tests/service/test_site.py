"""`serve --cameras`, against real RTSP, MJPEG and snapshot servers."""

import json
import os
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
import yaml

from evaluation.count.video import VideoWriter
from m2a.media import encode_png
from tests.support.cameras import behind_login, make_clip, mjpeg, web_server
from tests.support.processes import Process, Server, component, eventually, forked, free_port
from tests.support.traffic import GATE, street, totals, walk

pytestmark = pytest.mark.xdist_group("site")
HEADER = "stream,source,fps,model\n"
SECRETS = ("hunter2", "wrong-pw")


def rtsp_camera(enter, folder):
    address = f"127.0.0.1:{free_port()}"
    user = {"user": "farm", "pass": "hunter2"}
    user["permissions"] = [{"action": "read"}, {"action": "publish"}]
    config = {"rtspAddress": address, "rtspTransports": ["tcp"], "authInternalUsers": [user]}
    config |= dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
    (folder / "mediamtx.yml").write_text(yaml.safe_dump(config | {"paths": {"all_others": None}}))
    rtsp = enter(Process(component("mediamtx"), cwd=folder))
    eventually(lambda: "[RTSP]" in rtsp.output)
    clip = make_clip(folder / "clip.mp4", "-g 5", seconds=2)
    publish = f"-nostdin -re -stream_loop -1 -i {clip} -c copy -rtsp_transport tcp -f rtsp"
    enter(Process(component("ffmpeg"), *publish.split(), f"rtsp://farm:hunter2@{address}/tank"))
    eventually(lambda: "is publishing" in rtsp.output)
    return address


def passing_square(request):
    """Rightward across the middle, once in three seconds."""
    content = encode_png(street(red=time.time() % 3 / 2 - 0.2))
    request.begin(Content_Type="image/png", Content_Length=len(content))
    request.wfile.write(content)


@pytest.fixture(scope="module")
def site(tiny, squares, tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("site"), []

    def hook(request):
        events.append(json.loads(request.body))
        request.begin(204)

    with ExitStack() as stack:
        enter = stack.enter_context
        rtsp = rtsp_camera(enter, folder)
        gate = enter(web_server(behind_login(passing_square, "Digest", "farm", "hunter2")))
        rows = {
            "tank": f"rtsp://farm:hunter2@{rtsp}/tank,2,fish",
            "locked": f"rtsp://farm:wrong-pw@{rtsp}/tank,2,fish",
            "gate": f"http://farm:hunter2@{gate}/now.png,8,",
            "yard": f"http://{enter(web_server(mjpeg(5)))}/video,2,Road",
        }

        def write(**changes):
            listed = (f"{name},{row}\n" for name, row in (rows | changes).items() if row)
            (folder / "cameras.csv").write_text(HEADER + "".join(listed))

        write()
        flags = ["--model", f"fish={tiny['vit']}", "--cameras", folder / "cameras.csv"]
        flags += ["--webhook", f"http://{enter(web_server(hook))}", "--lines", json.dumps(GATE)]
        server = enter(Server(f"road={squares}", folder / "state", *flags)).ready()

        def cameras():
            return {each["stream"]: each for each in server.http.get("/cameras").json()["cameras"]}

        def wait_for(**states):
            return eventually(
                lambda: states.items() <= {n: c["state"] for n, c in cameras().items()}.items()
            )

        wait_for(tank="connected", gate="connected", yard="connected", locked="failing")
        yield SimpleNamespace(**locals())


def listed(server, **query):
    page = server.http.get("/streams", params={"order": "status", **query}).json()
    return {row["stream"]: row for row in page["streams"]}


def readers(server):
    found = psutil.Process(server.process.pid).children(recursive=True)
    return [each for each in found if each.ppid() != server.process.pid]


def test_each_camera_is_answered_by_its_own_model(site):
    server = site.server
    assert {name: row["model"] for name, row in listed(server).items()} == {
        **dict.fromkeys(["tank", "locked"], "fish"),
        **dict.fromkeys(["gate", "yard"], "road"),
    }
    assert "label" in server.stream("tank").ok("GET", "/frame", {"side": 64})["prediction"]
    assert server.stream("gate").ok("GET", "/frame", {"side": 64})["size"] == [64, 48]
    assert (
        server.stream("tank").call("PATCH", "/settings", json={"model": "road"}).status_code == 409
    )
    server.stream("tank").ok("DELETE", "/streams")
    server.stream("locked").ok("DELETE", "/streams")
    assert [listed(server)[name]["model"] for name in ("tank", "locked")] == ["fish"] * 2
    assert server.stream("tank").ok("GET", "/model")["task"] == "classification"


def test_a_wrong_password_is_the_first_trouble_and_no_password_shows(site):
    server = site.server
    first = next(iter(listed(server).values()))
    assert (first["stream"], first["trouble"], first["headline"]) == (
        "locked",
        True,
        "Wrong password",
    )
    assert "Correct them in cameras.csv" in first["sentence"]
    assert server.metric("m2a_status", stream="locked", status="silent") == 1
    routes = "/cameras", "/streams", "/state?stream=locked", "/metrics", "/models"
    shown = [server.http.get(route).text for route in routes] + [server.output, server.errors]
    shown += [" ".join(each.cmdline()) for each in readers(server)] + [json.dumps(site.events)]
    assert [secret for secret in SECRETS if secret in "".join(shown)] == []


def test_crossings_reach_the_hook_and_todays_counts(site):
    gate = site.server.stream("gate")
    eventually(lambda: any(event.get("place") == "gate" for event in site.events))

    def agree():
        today = totals(listed(site.server, today=True)["gate"]["today"])
        since = time.strftime("%Y-%m-%d", time.gmtime())
        return today == totals(gate.ok("GET", "/counts", {"since": since})["counts"]) and today

    before = eventually(agree)["gate", "in", "red"]
    eventually(lambda: (agree() or {}).get(("gate", "in", "red"), before) != before)
    line = next(event for event in site.events if event["stream"] == "tank")
    assert {"model", "step", "served_by", "frame", "received", "label", "top", "id"} <= line.keys()


def test_edits_touch_only_their_own_cameras_and_a_broken_one_touches_none(site):
    server, before = site.server, site.cameras()
    site.write(locked="rtsp://farm:wrong-pw@host/tank,2,whale")
    error = eventually(lambda: server.http.get("/streams").json()["cameras_error"])
    assert "stream locked: model must be one of road, fish" in error

    site.write(locked=site.rows["tank"], yard=None, clip="clip.mp4,5,fish", lost="no.mp4,,")
    site.wait_for(locked="connected", clip="ended", lost="failing")
    after, rows = site.cameras(), listed(server)
    assert (after["clip"]["frames"], after["lost"]["problem"]) == (10, "address")
    assert [(rows[n]["status"], rows[n]["trouble"]) for n in ("yard", "clip")] == [
        ("stopped", False)
    ] * 2
    assert ("yard" in after, server.http.get("/cameras").json()["error"]) == (False, None)
    for name in ("tank", "gate"):
        assert after[name]["since"] == before[name]["since"]
        assert after[name]["frames"] > before[name]["frames"]


def test_a_reader_that_hangs_or_crashes_harms_no_other(site):
    site.write(locked=None, yard=None)
    eventually(lambda: list(site.cameras()) == ["tank", "gate"] and len(readers(site.server)) == 2)
    port = int(site.rtsp.rpartition(":")[2])
    [tank] = (p for p in readers(site.server) if any(port in c.raddr for c in p.net_connections()))
    os.kill(tank.pid, signal.SIGSTOP)
    before = site.cameras()["gate"]
    eventually(lambda: site.cameras()["gate"]["frames"] > before["frames"] + 2)
    os.kill(tank.pid, signal.SIGKILL)
    eventually(lambda: "crashed" in (site.cameras()["tank"]["error"] or ""))
    site.wait_for(tank="connected")
    assert site.cameras()["gate"]["since"] == before["since"]


def test_no_reader_outlives_the_server(site):
    children = psutil.Process(site.server.process.pid).children(recursive=True)
    assert site.server.stop(signal.SIGTERM) == 0
    assert [line for line in site.server.errors.splitlines() if not line.startswith("{")] == []
    eventually(lambda: not any(p.is_running() and p.status() != "zombie" for p in children))


def test_a_restart_counts_no_recording_again_and_follows_the_files_columns(squares, tmp_path):
    with VideoWriter(tmp_path / "gate.mp4", 5) as video:
        for frame in walk():
            video.write(frame.image, frame.time)
    file = tmp_path / "cameras.csv"
    flags = ["--cameras", file, "--lines", json.dumps(GATE)]
    for listing, more in (
        ("stream,source,model\n# a,b,c,d\ngate,gate.mp4,other", ["--model", f"other={squares}"]),
        ("stream,source\ngate,gate.mp4", []),
    ):
        file.write_text(listing)
        with Server(squares, tmp_path / "state", *flags, *more).ready() as server:
            gate = server.stream("gate")
            eventually(lambda gate=gate: gate.state()["status"] == "stopped")
            assert totals(gate.ok("GET", "/counts")["counts"]) == {("gate", "in", "red"): 1}
            server.stop(signal.SIGTERM)


def test_a_broken_file_is_refused_before_any_model_loads(tmp_path):
    (tmp_path / "cameras.csv").write_text(HEADER + "gate,rtsp://farm:hun,ter2@host/a,,\n")
    run = forked("service", "--model", "missing.onnx", "--cameras", "cameras.csv", cwd=tmp_path)
    assert (run.returncode, "fps of gate" in run.stderr, "ter2" in run.stderr) == (1, True, False)
