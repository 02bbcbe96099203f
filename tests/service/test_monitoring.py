import json
import re
import subprocess
import sys
import time

import httpx
import yaml

from evaluation.corruptions import corrupted_png
from m2a.data.samples import find_samples
from tests.support.processes import ROOT, Process, component, eventually, free_port

MONITORING = ROOT / "k8s/monitoring"


def promtool(*arguments, **options):
    done = subprocess.run(
        [component("promtool"), *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_passes_the_rules_and_their_tests():
    promtool("check", "rules", MONITORING / "rules.yml")
    promtool("test", "rules", MONITORING / "rules.test.yml")
    promtool("check", "config", "--syntax-only", ROOT / "k8s/compose/prometheus.yml")


def test_the_committed_dashboard_is_the_generated_one():
    generated = subprocess.check_output([sys.executable, MONITORING / "dashboard.py"])
    assert json.loads(generated) == json.loads((MONITORING / "dashboard.json").read_bytes())


def test_prometheus_sees_a_stream_turn_from_clean_to_corrupted(fish_server, data, tmp_path):
    rules = re.sub(r"for: \w+", "for: 1s", (MONITORING / "rules.yml").read_text())
    (tmp_path / "rules.yml").write_text(rules)
    config = yaml.safe_load((ROOT / "k8s/compose/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{fish_server.port}"]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        reply = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
        return reply.is_success and reply.json()["data"]["result"]

    stream = fish_server.stream("turning")
    paths = [sample.path for sample in find_samples(data / "fish/stream/frames.csv")]
    drifted = 'max_over_time(ALERTS{alertname="M2ADrift", stream="turning"%s}[1h])'
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    with Process(component("prometheus"), *flags, f"--web.listen-address={address}", cwd=tmp_path):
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

        panels = json.loads((MONITORING / "dashboard.json").read_bytes())["panels"]
        expressions = [target["expr"] for panel in panels for target in panel.get("targets", [])]
        assert len(expressions) > 25
        filled = [
            e.replace("$stream", "turning").replace("$__rate_interval", "5m") for e in expressions
        ]
        assert [e for e in filled if all(row["value"][1] == "NaN" for row in query(e) or [])] == []

    exposed = fish_server.http.get("/metrics").text
    promtool("check", "metrics", input=exposed)
    assert {name for name in re.findall(r"m2a_\w+", rules) if name not in exposed} == set()
