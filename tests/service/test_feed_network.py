"""Cameras behind TLS, RTSP over UDP, playlists and proxies, through the command."""

import re
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml
from PIL import Image

from m2a import Client
from m2a.network import skips_proxy
from tests.service.test_feed import feeding, lines
from tests.support.cameras import (
    behind_login,
    certificate,
    files,
    make_clip,
    noting,
    picture,
    web_server,
)
from tests.support.processes import Process, component, eventually, free_port, python

HLS = "-g 10 -hls_time 1 -hls_list_size 0"
LOGIN = "farm:hunter2@"

pytestmark = pytest.mark.xdist_group("farm")  # one worker sets it up, once


def proxied(host):
    names = ("http_proxy", "https_proxy", "all_proxy")
    variables = dict.fromkeys([*names, *map(str.upper, names)], f"http://{host}")
    return variables | {"no_proxy": "", "NO_PROXY": ""}


def write_cameras(folder, cameras):
    rows = (",".join(map(str, [name, *cells, "", ""][:4])) for name, cells in cameras.items())
    (folder / "cameras.csv").write_text(
        "stream,source,camera_ca,camera_tls_name\n" + "\n".join(rows)
    )
    return folder / "cameras.csv"


def mediamtx(folder, name, **settings):
    off = dict.fromkeys(["rtmp", "hls", "webrtc", "srt"], False)
    (folder / name).write_text(yaml.safe_dump(off | {"paths": {"all_others": None}} | settings))
    return Process(component("mediamtx"), folder / name, cwd=folder)


@pytest.fixture(scope="module")
def farm(server, tmp_path_factory):
    """One run of the feeder, with a proxy set, until each camera is answered or refused."""
    folder = tmp_path_factory.mktemp("farm")
    own, stranger = certificate(folder, "own"), certificate(folder, "stranger")
    named, public = certificate(folder, "named", "DNS:cam.test"), certificate(folder, "public")
    signed = certificate(folder, "signed", "IP:127.0.0.1", "-CA", public[0], "-CAkey", public[1])
    clip = make_clip(folder / "clip.mp4", "-g 5", seconds=2)
    playlist = make_clip(folder / "vod.m3u8", HLS, seconds=2).read_text()
    (folder / "still.jpg").write_bytes(picture())
    serve = behind_login(files(folder), "Digest", "farm", "hunter2")
    leaked, at_proxy = [], []
    plain, secure, rtmps, udp = (free_port() for _ in range(4))
    rtp = free_port() & ~1  # RTP takes an even port, and RTCP the next
    with ExitStack() as stack:
        enter = stack.enter_context
        proxy = enter(web_server(noting(at_proxy, lambda request: request.begin(502))))
        http = enter(web_server(serve))
        https, other_name, known = (enter(web_server(serve, c)) for c in (own, named, signed))
        impostor = f"https://{LOGIN}{enter(web_server(noting(leaked, serve), stranger))}"
        moved = enter(web_server(lambda r: r.begin(302, Location=f"{impostor}/clip.mp4"), own))
        (folder / "far.m3u8").write_text(playlist.replace("vod", f"{impostor}/vod"))
        tls = {"rtspEncryption": "optional", "rtspServerCert": str(own[0]), "rtmp": True}
        tls |= {"rtmpEncryption": "strict", "rtmpServerCert": str(own[0])}
        tls |= {"rtspServerKey": str(own[1]), "rtmpServerKey": str(own[1])}
        tcp = {"rtspAddress": plain, "rtspsAddress": secure, "rtmpsAddress": rtmps}
        only_udp = {"rtspAddress": udp, "rtpAddress": rtp, "rtcpAddress": rtp + 1}
        for transport, ports, more in (("tcp", tcp, tls), ("udp", only_udp, {})):
            addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
            more = {"rtspTransports": [transport], **addresses, **more}
            rtsp = enter(mediamtx(folder, f"{transport}.yml", **more))
            eventually(lambda rtsp=rtsp: "[RTSP]" in rtsp.output)
            publish = f"-nostdin -re -stream_loop -1 -i {clip} -c copy -rtsp_transport {transport}"
            url = f"rtsp://{addresses['rtspAddress']}/tank"
            enter(Process(component("ffmpeg"), *publish.split(), "-f", "rtsp", url))
            eventually(lambda rtsp=rtsp: "is publishing" in rtsp.output)
        cameras = {
            "udp": [f"rtsp://127.0.0.1:{udp}/tank"],
            "redirect-unknown": [f"https://{moved}/", "own.pem"],
            "segments-unknown": [f"https://{LOGIN}{https}/far.m3u8", "own.pem"],
            "segments-of-http-unknown": [f"http://{LOGIN}{http}/far.m3u8"],
        }
        for kind, url in (("rtsps", f"127.0.0.1:{secure}"), ("rtmps", f"127.0.0.1:{rtmps}")):
            cameras[f"{kind}-own"] = [f"{kind}://{url}/tank", "own.pem"]
            cameras[f"{kind}-unknown"] = [f"{kind}://{LOGIN}{url}/tank"]
            cameras[f"{kind}-misnamed"] = [f"{kind}://{url}/tank", "own.pem", "cam.test"]
        for file in ("clip.mp4", "still.jpg", "vod.m3u8"):
            cameras |= {
                f"{file}-http": [f"http://{LOGIN}{http}/{file}"],
                f"{file}-own": [f"https://{LOGIN}{https}/{file}", "own.pem"],
                f"{file}-system": [f"https://{LOGIN}{known}/{file}"],
                f"{file}-leaf": [f"https://{LOGIN}{known}/{file}", "signed.pem"],
                f"{file}-named": [f"https://{LOGIN}{other_name}/{file}", "named.pem", "cam.test"],
                f"{file}-misnamed": [f"https://{LOGIN}{other_name}/{file}", "named.pem"],
                f"{file}-unknown": [f"{impostor}/{file}"],
            }
        flags = ["--url", server.url, "--no-adapt", "--webhook", f"http://{http}/hook"]
        env = proxied(proxy) | {"SSL_CERT_FILE": str(public[0])}
        feeder = enter(feeding("--cameras", write_cameras(folder, cameras), *flags, env=env))

        def outcomes():
            said = dict(re.findall(r"^(\S+): (.*can't read.*)", feeder.errors, re.MULTILINE))
            return said | {line["stream"]: "answered" for line in lines(feeder.output)}

        eventually(lambda: at_proxy or outcomes().keys() == cameras.keys())
        found = SimpleNamespace(outcomes=outcomes(), errors=feeder.errors)
    for name in cameras:
        server.stream(name).call("DELETE", "/streams")
    found.leaked, found.at_proxy = leaked, at_proxy
    return found


def test_the_cameras_that_are_trusted_and_one_with_only_udp_are_answered(farm):
    trusted = {n: o for n, o in farm.outcomes.items() if not n.endswith(("unknown", "misnamed"))}
    assert trusted == dict.fromkeys(trusted, "answered")
    assert len(trusted) == 18


def test_an_unknown_or_misnamed_certificate_is_refused_and_gets_no_password(farm):
    refused = [name for name, said in farm.outcomes.items() if "--camera-ca" in said]
    assert {name.rpartition("-")[2] for name in refused} == {"unknown", "misnamed"}
    assert len(refused) == 13
    assert "mismatch" in farm.outcomes["still.jpg-misnamed"]
    assert farm.leaked == []
    assert "hunter2" not in farm.errors


def test_nothing_for_this_machine_goes_to_a_proxy(farm, server, monkeypatch):
    assert farm.at_proxy == []
    assert "answers 401" in farm.errors  # as the hook does
    for name, value in proxied(f"127.0.0.1:{free_port()}").items():
        monkeypatch.setenv(name, value)
    assert Client(server.url, patience=0).call("GET", "/model")["labels"]


def test_a_proxy_is_kept_for_the_internet(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    near = ["localhost", "m2a:8000", "[::1]", "10.0.0.11", "192.168.1.9", "cam.local", "127.1"]
    assert all(skips_proxy(f"http://{host}/") for host in near)
    assert not any(skips_proxy(f"https://{host}/") for host in ("192.0.2.1", "[2001:db8::1]"))


def test_a_playlist_gives_only_its_best_variant_however_its_segments_are_kept(server, tmp_path):
    (tmp_path / "key").write_bytes(bytes(range(16)))
    (tmp_path / "key.txt").write_text(f"key\n{tmp_path / 'key'}\n")
    kinds = {
        "small": "-s 80x60",
        "large": "",
        "php": f"-hls_segment_filename {tmp_path}/part%d.php",
        "jpg": f"-hls_segment_filename {tmp_path}/part%d.jpg",
        "ranges": "-hls_flags single_file",
        "fragments": "-hls_segment_type fmp4",
        "encrypted": f"-hls_key_info_file {tmp_path / 'key.txt'}",
    }
    for name, options in kinds.items():
        make_clip(tmp_path / f"{name}.m3u8", f"{HLS} -preset ultrafast {options}", seconds=3)
    variant = '#EXT-X-STREAM-INF:BANDWIDTH={},CODECS="avc1.42c00a"{}\r\n{}.m3u8\r\n'.format
    (tmp_path / "master.m3u8").write_text(
        "#EXTM3U\r\n"
        + variant(90_000, ",RESOLUTION=80x60", "small")
        + variant(900_000, ",RESOLUTION=160x120", "large")
        + variant(64_000, "", "small")
    )
    shutil.copy(tmp_path / "master.m3u8", tmp_path / "watch")
    asked, serve = [], files(tmp_path, ranges=True)
    with (
        web_server(noting(asked, serve)) as host,
        web_server(lambda r: r.begin(302, Location=f"http://{host}/master.m3u8")) as moved,
    ):
        names = ["master", *list(kinds)[2:]]
        cameras = {f"hls-{name}": [f"http://{host}/{name}.m3u8"] for name in names}
        cameras |= {f"hls-local-{name}": [f"{name}.m3u8"] for name in names}
        cameras |= {"hls-moved": [f"http://{moved}/a/b"], "hls-bare": [f"http://{host}/watch"]}
        flags = ["--url", server.url, "--no-adapt", "--save-frames", tmp_path / "saved"]
        done = python("service.feed", "--cameras", write_cameras(tmp_path, cameras), *flags)
    assert (done.returncode, done.stderr) == (0, "")
    for name in cameras:
        sent = [line for line in lines(done.stdout) if line["stream"] == name]
        assert [line["time"] for line in sent] == [0, 1, 2], name
        assert Image.open(sent[0]["saved"]).size == (160, 120)
        server.stream(name).call("DELETE", "/streams")
    assert [request.path for request in asked if "small" in request.path] == []
