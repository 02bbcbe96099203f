import httpx
import pytest

from m2a.media import encode_png
from tests.support.processes import Server, forked
from tests.support.scenes import scene, scenes


@pytest.fixture(scope="module")
def locked(tiny, tmp_path_factory):
    keys = {"M2A_API_KEY": "operator", "M2A_CAMERA_KEY": "camera"}
    limits = [
        "--max-files",
        4,
        "--max-pixels",
        10_000,
        "--max-request-mb",
        0.25,
        "--max-streams",
        3,
        "--metric-streams",
        2,
    ]
    with Server(tiny["vit"], tmp_path_factory.mktemp("state"), *limits, env=keys).ready() as server:
        yield server


def status(server, method, path, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.request(
        method, server.url + path, headers=headers, content=scenes(1)[0]
    ).status_code


def test_only_the_probes_and_the_page_are_open(locked):
    routes = locked.http.get("/openapi.json").json()["paths"]
    requests = [(method, path) for path, methods in routes.items() for method in methods]
    requests += [("get", path) for path in ("/", "/page/page.js", "/docs", "/openapi.json")]
    for key, refusal, allowed in (
        (None, 401, set()),
        ("wrong", 401, set()),
        ("camera", 403, {"/predict", "/v2/models/{name}/infer"}),
    ):
        passed = {path for method, path in requests if status(locked, method, path, key) != refusal}
        assert passed == allowed | {
            "/",
            "/page/page.js",
            "/healthz",
            "/readyz",
            "/v2/health/live",
            "/v2/health/ready",
        }


def test_limits_refuse_with_the_cause(locked):
    stream = locked.stream("default")
    refusals = {
        "at most 4 files": stream.post(scenes(5)),
        "10,000 pixels": stream.post([encode_png(scene(0, (101, 100)))]),
        "262,144 bytes": stream.call("POST", "/predict", content=bytes(300_000)),
        "fewer or smaller": stream.call("POST", "/predict", content=iter([bytes(100_000)] * 3)),
    }
    for cause, response in refusals.items():
        assert (response.status_code, cause in response.json()["error"]) == (413, True)


def test_streams_and_their_series_are_bounded(locked):
    statuses = [
        locked.stream(name).post(scenes(1)).status_code for name in ("default", "a", "b", "c")
    ]
    assert statuses == [200, 200, 200, 429]
    for name in ("default", "a", "b"):
        locked.stream(name).state()
    locked.http.get("/no-such-route-xyz")
    assert locked.metric("m2a_family") == 2
    assert "xyz" not in locked.http.get("/metrics").text


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"Origin": "http://elsewhere.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://rebound.test", "Host": "rebound.test"}, 403),
        ({"Origin": "http://localhost:8000", "Host": "localhost:8000"}, 200),
    ],
)
def test_another_sites_page_cant_drive_the_server(stream, headers, expected):
    assert stream.call("POST", "/reset", headers=headers).status_code == expected


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--host", "0.0.0.0"], "--insecure"),
        (["--views", "0"], "views must be"),
        (["--model", "."], "can't load"),
    ],
)
def test_a_wrong_start_says_what_to_do(tmp_path, flags, advice):
    done = forked("service", "--port", 0, *flags, cwd=tmp_path)
    assert done.returncode == 1
    assert advice in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
