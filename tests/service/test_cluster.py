"""Three servers behind HAProxy with the overlay's own configuration, and their state in S3."""

import json
import re
import signal
from contextlib import ExitStack

import boto3
import botocore.exceptions
import numpy as np
import pytest
import tritonclient.http as triton

from tests.service.test_labels_last import exported, image, labels
from tests.service.test_review import kept, label
from tests.support.processes import ROOT, Process, Server, Site, component, eventually, free_port
from tests.support.scenes import scene, scenes

pytestmark = pytest.mark.xdist_group("cluster")  # one worker, so one S3 server at a time


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    identity = {
        "name": "m2a",
        "credentials": [{"accessKey": "id", "secretKey": "secret"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer")
    ports = [f"-{part}.port{kind}={free_port()}" for part in parts for kind in ("", ".grpc")]
    flags = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
    ]
    own = [
        "-s3",
        "-s3.config=s3.json",
        f"-s3.port={port}",
        f"-s3.port.grpc={free_port()}",
        f"-dir={folder}",
    ]
    endpoint = f"http://127.0.0.1:{port}"
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id="id",
        aws_secret_access_key="secret",
    )

    def accepts_writes():
        try:
            if not client.list_buckets().get("Buckets"):
                client.create_bucket(Bucket="farm")
            # SeaweedFS takes one write at once, and holds the next until it has grown volumes.
            return all(
                client.put_object(Bucket="farm", Key=f"probe-{n}", Body=b"x" * 5000)
                for n in range(8)
            )
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False

    with Process(component("weed"), "server", *ports, *flags, *own, cwd=folder) as weed:
        eventually(accepts_writes, 180)
        weed.env = {
            "AWS_ACCESS_KEY_ID": "id",
            "AWS_SECRET_ACCESS_KEY": "secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "M2A_S3_ENDPOINT": endpoint,
        }
        yield weed


@pytest.fixture(scope="module")
def cluster(s3, tiny, tmp_path_factory):
    ports, proxy = [free_port() for _ in range(3)], Site(free_port())
    config = (ROOT / "k8s/overlays/cluster/haproxy.cfg").read_text()
    config = re.sub(r'"m2a-(\d)\..*:8000"', lambda pod: f"127.0.0.1:{ports[int(pod[1])]}", config)
    path = tmp_path_factory.mktemp("proxy") / "haproxy.cfg"
    path.write_text(config)
    with ExitStack() as stack:

        def start(place):
            options = ["--save-seconds", 0.3, "--no-guard"]
            return stack.enter_context(
                Server(tiny["vit"], "s3://farm/m2a", *options, port=ports[place], env=s3.env)
            )

        proxy.start, proxy.pods = (
            start,
            [pod.ready() for pod in [start(place) for place in range(3)]],
        )
        bind = {"BIND": f"127.0.0.1:{proxy.port}"}
        stack.enter_context(Process(component("haproxy"), "-db", "-f", path, env=bind))
        eventually(lambda: proxy.http.get("/readyz").is_success)
        yield proxy


def owner(cluster, stream):
    """The pod that the proxy sends a stream to now."""
    id = eventually(
        lambda: stream.call("POST", "/predict", content=b"").headers.get("X-Request-ID")
    )
    # A request is logged after its answer has left.
    return eventually(lambda: next((pod for pod in cluster.pods if id in pod.errors), None))


def stored_step(cluster, stream):
    """As a pod that isn't the owner finds it."""
    its_own = owner(cluster, stream)
    other = next(pod for pod in cluster.pods if pod is not its_own and pod.process.poll() is None)
    return other.stream(stream.name).call("POST", "/snapshots").json().get("step")


def test_a_killed_pods_cameras_go_on_and_come_back(cluster):
    streams = [cluster.stream(f"camera-{n}") for n in range(12)]
    for stream in streams:
        stream.predict(scenes(4))
    owners = {stream.name: owner(cluster, stream) for stream in streams}
    assert set(owners.values()) == set(cluster.pods)
    victim = cluster.pods[0]
    moved = [stream for stream in streams if owners[stream.name] is victim]

    for stream in moved:
        eventually(lambda s=stream: stored_step(cluster, s) == 1)
    victim.stop()
    assert [stream.predict(scenes(4, 4))["step"] for stream in streams] == [1] * 12

    for stream in moved:
        eventually(lambda s=stream: stored_step(cluster, s) == 2)
    cluster.pods[0] = cluster.start(0).ready()
    for stream in moved:
        eventually(lambda s=stream: owner(cluster, s) is cluster.pods[0])
    assert [stream.predict(scenes(4, 8))["step"] for stream in streams] == [2] * 12


def test_a_former_owner_neither_overwrites_nor_revives(cluster, s3, tiny):
    with Server(tiny["vit"], "s3://farm/m2a", "--save-seconds", 3600, env=s3.env).ready() as former:
        for name in ("overtaken", "deleted"):
            former.stream(name, seed=1).predict(scenes(4))  # the step stays unsaved
            assert former.stream(name).state()["step"] == 1
        cluster.stream("overtaken", seed=2)
        cluster.stream("deleted").ok("DELETE", "/streams")
        assert former.stop(signal.SIGTERM) == 0
        assert len(former.logged("yielded to another server's later state")) == 2
    for pod in cluster.pods:
        assert pod.stream("overtaken").state()["settings"]["seed"] == 2
        assert "deleted" not in pod.names()


def test_every_pod_serves_a_label_that_one_has_put_in_the_bucket(cluster):
    stream = cluster.stream("labelled", review_frames=3)
    stream.predict(scenes(3))
    first, second, _ = kept(stream)
    for frame in (first, second):
        label(stream, frame, "cod")
    for pod in cluster.pods:
        assert list(labels(pod.stream("labelled"))) == [first["id"], second["id"]]
    stream.ok("DELETE", f"/review/{second['id']}")
    label(stream, first, "sea bass")
    for pod in cluster.pods:
        assert labels(pod.stream("labelled")) == {first["id"]: "sea bass"}
    assert exported(stream).read(exported(stream).namelist()[0]) == image(stream, first["id"])


def test_the_default_stream_v2_lists_and_snapshots_work_through_the_proxy(cluster):
    files = [("files", frame) for frame in scenes(4)]
    assert [cluster.http.post("/predict", files=files).json()["step"] for _ in range(3)] == [
        0,
        1,
        2,
    ]
    assert cluster.stream("default").predict(scenes(4))["step"] == 3

    pixels = triton.InferInput("pixels", [4, 32, 32, 3], "UINT8")
    pixels.set_data_from_numpy(np.stack([scene(n) for n in range(4)]))
    with triton.InferenceServerClient(f"127.0.0.1:{cluster.port}") as client:
        client.infer("m2a", [pixels], sequence_id=77, query_params={"stream": "77"})
        with pytest.raises(triton.InferenceServerException, match="stream=77"):
            client.infer("m2a", [pixels], sequence_id=77)
        for name in map("header-{}".format, range(6)):  # KServe's client drops the query
            client.infer("m2a", [pixels], headers={"X-M2A-Stream": name})
            assert cluster.stream(name).predict(scenes(4))["step"] == 1
    snapshot = cluster.stream("77").ok("POST", "/snapshots")
    for n in range(6):
        assert (
            cluster.stream(f"copy-{n}").ok("POST", "/restore", {"snapshot": snapshot["id"]})["step"]
            == 1
        )
    assert snapshot in cluster.http.get("/snapshots").json()["snapshots"]
    assert {f"copy-{n}" for n in range(6)} <= set(cluster.names())


def test_the_live_page_works_through_the_proxy(cluster, page):
    for n in range(4):
        cluster.stream(f"page-{n}", seed=n).predict(scenes(4 + n))
    page.goto(cluster.url)
    for n in range(4):
        page.get_by_role("link", name=f"page-{n}").click()
        page.get_by_role("link", name="Details").click()
        page.locator("#frames", has_text=str(4 + n)).wait_for()
        page.keyboard.press("Escape")


def test_serving_goes_on_while_the_store_is_down(cluster, s3):
    known = cluster.stream("known", seed=5)
    pod = owner(cluster, known)
    s3.process.send_signal(signal.SIGSTOP)
    try:
        for stream in (known, pod.stream("new")):
            assert [stream.predict(scenes(4, n))["step"] for n in range(2)] == [0, 1]
        eventually(lambda: pod.metric("m2a_store_failures_total"))
    finally:
        s3.process.send_signal(signal.SIGCONT)
    eventually(lambda: stored_step(cluster, known) == 2)
    other = next(each for each in cluster.pods if each is not pod)
    eventually(lambda: "new" in other.names())
