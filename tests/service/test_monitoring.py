import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest
import yaml

from evaluation.corruptions import corrupted_png
from m2a.data.samples import find_samples
from tests.support.processes import ROOT, Process, Server, component, eventually, free_port

MONITORING = ROOT / "k8s/monitoring"
COMPOSE = ROOT / "k8s/compose"


def promtool(*arguments, **options):
    done = subprocess.run(
        [component("promtool"), *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


def discover(folder, servers):
    targets = [f"127.0.0.1:{server.port}" for server in servers]
    (folder / "targets.part").write_text(json.dumps([{"targets": targets}]))
    (folder / "targets.part").replace(folder / "targets.json")


@contextmanager
def prometheus(folder, servers, alertmanagers=()):
    """As compose sets it up, with seconds for minutes. It yields a function that queries it."""
    rules = re.sub(r"for: \w+", "for: 1s", (MONITORING / "rules.yml").read_text())
    (folder / "rules.yml").write_text(rules.replace("[10m])[1d:5m]", "[2s])[1h:1s]"))
    config = yaml.safe_load((COMPOSE / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = list(alertmanagers)
    config["scrape_configs"][0] |= {
        "static_configs": [],
        "file_sd_configs": [{"files": ["targets.json"], "refresh_interval": "1s"}],
    }
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    discover(folder, servers)
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
        return reply.is_success and reply.json()["data"]["result"]

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    with Process(component("prometheus"), *flags, f"--web.listen-address={address}", cwd=folder):
        yield query


@contextmanager
def pager():
    """A webhook's URL, and the names of the alerts that it has been sent."""
    names = set()

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            names.update(alert["labels"]["alertname"] for alert in body["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", names
        finally:
            server.shutdown()


def test_promtool_passes_the_rules_and_their_tests():
    promtool("check", "rules", MONITORING / "rules.yml")
    promtool("test", "rules", MONITORING / "rules.test.yml")
    promtool("test", "rules", MONITORING / "class-alert.test.yml")
    promtool("check", "config", "--syntax-only", COMPOSE / "prometheus.yml")


@pytest.mark.parametrize("severity", ["page", "warning"])
def test_alertmanager_routes_each_severity_to_its_receiver(severity):
    route = ["config", "routes", "test", "--config.file", COMPOSE / "alertmanager.yml"]
    found = subprocess.check_output([component("amtool"), *route, f"severity={severity}"])
    assert found.decode().strip() == severity


def test_a_vanished_pod_and_then_a_stopped_server_reach_the_pager(tiny, server, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--web.listen-address={address}", "--cluster.listen-address=", "--storage.path=."]
    with pager() as (url, paged):
        # What a user does: uncomment the example, and put in a URL.
        config = (COMPOSE / "alertmanager.yml").read_text().replace("    # ", "    ")
        config = yaml.safe_load(re.sub(r"url: \S+", f"url: {url}", config))
        config["route"]["group_wait"] = "0s"
        (tmp_path / "alertmanager.yml").write_text(yaml.safe_dump(config))
        flags.append("--config.file=alertmanager.yml")
        with (
            Process(component("prometheus-alertmanager"), *flags, cwd=tmp_path),
            Server(tiny["vit"], tmp_path / "state").ready() as last,
            prometheus(tmp_path, [server, last], [address]) as query,
        ):
            steady = "min_over_time(m2a:serving:count[2s])"
            eventually(lambda: query(f"max_over_time({steady}[1h:1s]) == 2"))
            discover(tmp_path, [last])
            assert eventually(lambda: query("m2a:serving:count == 1") and "M2APodMissing" in paged)
            last.stop()
            assert eventually(lambda: query("m2a:serving:count == 0") and "M2AServerDown" in paged)


def test_the_committed_dashboard_is_the_generated_one():
    generated = subprocess.check_output([sys.executable, MONITORING / "dashboard.py"])
    assert json.loads(generated) == json.loads((MONITORING / "dashboard.json").read_bytes())


def test_prometheus_sees_a_stream_turn_from_clean_to_corrupted(fish_server, data, tmp_path):
    # Of a few frames, chance could make all disputed, which leaves the accuracy unknown.
    stream = fish_server.stream("turning", review_frames=32, budget=1)  # so drift shows soon
    paths = [sample.path for sample in find_samples(data / "fish/stream/frames.csv")]
    drifted = 'max_over_time(ALERTS{alertname=~"M2ADrift|M2ADegraded", stream="turning"%s}[1h])'
    with prometheus(tmp_path, [fish_server]) as query:
        eventually(lambda: query("up == 1"))
        for start in range(0, 256, 16):
            stream.predict([path.read_bytes() for path in paths[start : start + 16]])
        stream.state()
        turn = time.time()
        eventually(lambda: query(f'timestamp(m2a_drift{{stream="turning"}}) > {turn + 1}'))
        assert query(drifted % "") == []

        for start in range(256, 416, 16):
            stream.predict([corrupted_png(path, "fog", 5) for path in paths[start : start + 16]])
        eventually(lambda: query(drifted % ', alertstate="firing"'))
        assert stream.state()["status"] == "degraded"
        assert "the scene has changed" in stream.state()["sentence"]
        assert query('m2a_status{stream="turning", status="degraded"} == 1')
        for frame in stream.ok("GET", "/review")["frames"]:
            stream.ok("PUT", f"/review/{frame['id']}", json={"label": frame["served"]})
        eventually(lambda: query('m2a_labelled_frames{stream="turning"} == 32'))

        panels = json.loads((MONITORING / "dashboard.json").read_bytes())["panels"]
        panels = panels[:-3]  # those of counts, which `test_counts.py` fills
        expressions = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        assert len(expressions) > 25
        filled = [
            e.replace("$stream", "turning").replace("$__rate_interval", "5m") for e in expressions
        ]
        empty = [e for e in filled if all(row["value"][1] == "NaN" for row in query(e) or [])]
        assert empty == ['max by (class) (m2a_objects{stream="turning"})']  # only detectors count

    exposed = fish_server.http.get("/metrics").text
    promtool("check", "metrics", input=exposed)
    rules = (MONITORING / "rules.yml").read_text()
    assert {name for name in re.findall(r"m2a_\w+", rules) if name not in exposed} == set()
