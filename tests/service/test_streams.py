import time

import pytest

from m2a import Stream, load_model
from m2a.cli import checked_options
from m2a.state.snapshot import write_snapshot
from service.config import Options
from tests.support.scenes import scenes


def test_snapshot_restore_and_continue_equals_never_stopping(server, stream):
    stream.ok("PUT", "/family", json={"family": "pixel"})
    for batch in (scenes(6), scenes(2, 6)):
        stream.predict(batch)
    taken = stream.call("POST", "/snapshots")
    info = taken.json()
    assert (taken.status_code, info["stream"], info["step"]) == (201, stream.name, 1)
    assert stream.ok("GET", "/snapshots") == {"snapshots": [info]}

    by_id, by_file = server.stream(), server.stream()
    by_id.ok("POST", "/restore", {"snapshot": info["id"]})
    by_file.ok("POST", "/restore", content=server.http.get(f"/snapshots/{info['id']}").content)
    for batch in (scenes(2, 10), scenes(4, 20), scenes(1, 30)):
        replies = [each.predict(batch) | {"stream": ""} for each in (stream, by_id, by_file)]
        assert replies[0] == replies[1] == replies[2]

    stream.ok("DELETE", f"/snapshots/{info['id']}")
    assert stream.call("POST", "/restore", {"snapshot": info["id"]}).status_code == 404


def test_a_wrong_snapshot_is_refused_and_changes_nothing(stream, tiny):
    stream.predict(scenes(4))
    before, other = stream.state(), load_model(tiny["retrained"])
    foreign = write_snapshot(other, Stream(other).state)
    for content, status in ((foreign, 409), (b"not a snapshot", 400), (b"", 400)):
        assert stream.call("POST", "/restore", content=content).status_code == status
    assert stream.state() == before


def test_reset_equals_new_and_keeps_the_settings(server):
    stream = server.stream(seed=7, views=2)
    as_new = [stream.predict(scenes(5, start)) for start in (0, 5)]
    assert stream.ok("POST", "/reset")["settings"]["views"] == 2
    assert [stream.predict(scenes(5, start)) for start in (0, 5)] == as_new


@pytest.mark.parametrize(
    "change",
    [{"colour": 1}, {"views": 99}, {"views": "3"}, {"family": "x"}, {"seed": None}, {"budget": 2}],
)
def test_a_wrong_setting_is_named_and_none_of_the_request_applies(server, stream, change):
    response = stream.call("PATCH", "/settings", json={"steps": 2} | change)
    assert response.status_code in (400, 422)
    assert next(iter(change)) in response.json()["error"]
    assert stream.name not in server.names()


def test_streams_are_paged_and_deleted(server):
    names = ["zz.A", "zz.a", "zz.b"]
    for name in names:
        server.stream(name, seed=1)
    first = server.http.get("/streams", params={"after": "zz", "limit": 2}).json()
    second = server.http.get("/streams", params={"after": first["next"]}).json()
    assert [summary["stream"] for summary in first["streams"] + second["streams"]] == names
    assert second["next"] is None
    gone = server.stream("zz.a")
    gone.ok("DELETE", "/streams")
    assert [name for name in server.names() if name in names] == ["zz.A", "zz.b"]
    assert (
        gone.call("GET", "/state").status_code == gone.call("DELETE", "/streams").status_code == 404
    )


def test_a_baseline_takes_the_recent_period_as_normal(stream):
    stream.predict(scenes(8))
    assert stream.state()["drift"] is None
    assert stream.ok("POST", "/baseline")["drift"] == 0


def test_the_model_describes_itself(server):
    model = server.http.get("/model").json()
    assert (model["task"], model["input_size"], model["labels"][0]) == (
        "classification",
        [32, 32],
        "cod",
    )


def test_the_log_ties_a_request_to_its_id_and_stream(server, stream):
    response = stream.call("POST", "/predict", content=b"", headers={"X-Request-ID": "camera-7.42"})
    assert response.headers["X-Request-ID"] == "camera-7.42"
    stream.ok("GET", "/settings")
    (line,) = [line for line in server.logged("request") if line["request_id"] == "camera-7.42"]
    assert (line["stream"], line["status"]) == (stream.name, 400)


def test_few_streams_may_keep_whole_models(server):
    first, second, third = (
        server.stream(method="cotta"),
        server.stream(method="cotta"),
        server.stream(seed=1),
    )
    refused = third.call("PATCH", "/settings", json={"method": "cotta"})
    assert (refused.status_code, third.state()["settings"]["method"]) == (409, "m2a")
    assert "--whole-model-streams" in refused.json()["error"]
    first.call("DELETE", "/streams")
    third.ok("PATCH", "/settings", json={"method": "cotta"})
    for stream in (second, third):
        stream.call("DELETE", "/streams")


def test_a_stream_lists_its_choices_and_one_can_be_taken_back(server):
    stream = server.stream(views=2, budget=1)
    assert stream.state()["choices"] == ["budget", "views"]
    assert stream.ok("DELETE", "/settings/views")["views"] == 3
    assert stream.state()["choices"] == ["budget"]
    assert stream.call("DELETE", "/settings/wiews").status_code == 400


def test_frames_bring_their_times_or_are_timed_on_arrival(stream):
    stream.predict(scenes(2), times="1798891200.4,1798891200.6")
    stream.state()
    assert stream.ok("GET", "/frame")["captured"] == 1798891200.6
    stream.predict(scenes(1))
    stream.state()
    assert stream.ok("GET", "/frame")["captured"] == pytest.approx(time.time(), abs=60)
    for times in ("1,2", "noon", "nan", "1798891200400"):
        reply = stream.call("POST", "/predict", {"times": times}, content=scenes(1)[0])
        assert (reply.status_code, "times" in reply.json()["error"]) == (400, True)


def test_null_as_a_flag_is_the_whole_frame_and_every_class():
    flags = ["--roi", "null", "--classes", "null", "--ignore", "null"]
    settings = checked_options(Options, _cli_parse_args=flags).stream_defaults()
    assert (settings.roi, settings.classes, settings.ignore) == (None, None, [])
