"""`roi` and `threshold` on the server."""

import asyncio
import base64
import signal
from contextlib import AsyncExitStack
from io import BytesIO

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image

from m2a.media import encode_png
from service.config import Options
from service.monitoring.metrics import ServerMetrics
from service.sessions.persistence import Persistence
from service.sessions.registry import Sessions
from service.storage import open_store
from tests.service.test_protocol import tensor
from tests.support.lineups import lineup_of
from tests.support.processes import Server
from tests.support.scenes import scene

ROI, AS_TEXT = [0.25, 0, 0.75, 0.5], "0.25,0,0.75,0.5"
FRAMES = [encode_png(scene(n, (80, 60))) for n in range(4)]
CUT_OUTS = [encode_png(scene(n, (80, 60)).crop((20, 0, 60, 30))) for n in range(4)]


def answers(stream, frames, **query):
    return stream.predict(frames, **query)["predictions"]


def test_every_route_sees_only_the_region(server):
    by_setting, by_query, cut = server.stream(roi=ROI), server.stream(), server.stream()
    for _ in range(2):
        expected = answers(cut, CUT_OUTS)
        assert answers(by_setting, FRAMES) == answers(by_query, FRAMES, roi=AS_TEXT) == expected
    assert by_query.state()["settings"]["roi"] is None
    whole = answers(cut, FRAMES, adapt=False)
    assert answers(by_setting, FRAMES, adapt=False, roi="null") == whole

    views = cut.ok("POST", "/views", content=CUT_OUTS[0])
    assert by_setting.ok("POST", "/views", content=FRAMES[0]) == views
    assert by_query.ok("POST", "/views", {"roi": AS_TEXT}, content=FRAMES[0]) == views

    labels = [each["label"] for each in answers(cut, CUT_OUTS, adapt=False)]
    assert labels != [each["label"] for each in whole]
    files = [("files", frame) for frame in FRAMES]
    report = by_setting.ok("POST", "/feedback", files=files, data={"labels": labels})
    assert report["adapted_correct"] == 4


def test_an_answer_under_the_threshold_is_uncertain(server, stream):
    plain = answers(stream, FRAMES, adapt=False)
    assert "uncertain" not in plain[0]
    threshold = sorted(each["confidence"] for each in plain)[2]
    stream.ok("PATCH", "/settings", json={"threshold": threshold})
    expected = [each | {"uncertain": each["confidence"] < threshold} for each in plain]
    assert answers(stream, FRAMES, adapt=False) == expected
    assert all(each["uncertain"] for each in answers(stream, FRAMES, adapt=False, threshold=1))


@pytest.mark.parametrize("form", [float, str])
def test_v2_takes_both_as_parameters(server, stream, form):
    expected = [each["confidence"] for each in answers(server.stream(), CUT_OUTS)]
    threshold = float(np.median(expected))
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        result = client.infer(
            "m2a",
            [tensor(np.array(FRAMES, object))],
            sequence_id=stream.name,
            parameters={"roi": AS_TEXT, "threshold": form(threshold)},
        )
    assert result.as_numpy("confidence") == pytest.approx(expected)
    assert result.as_numpy("uncertain").tolist() == [each < threshold for each in expected]


def test_a_mask_keeps_the_frames_coordinates(segmenter):
    def mask(stream, frame):
        return np.array(Image.open(BytesIO(base64.b64decode(answers(stream, [frame])[0]["mask"]))))

    expected = np.full((60, 80), 255)
    expected[:30, 20:60] = mask(segmenter.stream(), CUT_OUTS[0])
    assert np.array_equal(mask(segmenter.stream(roi=ROI), FRAMES[0]), expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("roi", [0, 0, 640, 480], "divide pixels"),
        ("roi", [0.5, 0.5, 0.2, 0.2], "right over left"),
        ("roi", "left", "four numbers"),
        ("threshold", 50, "threshold"),
        ("threshold", "nan", "threshold"),
    ],
)
def test_a_wrong_value_is_refused_wherever_it_is_given(server, stream, name, value, message):
    data = [base64.b64encode(FRAMES[0]).decode()]
    inputs = [{"name": "images", "datatype": "BYTES", "shape": [1], "data": data}]
    body = {"inputs": inputs, "parameters": {name: value}}
    for refused in (
        stream.call("PATCH", "/settings", json={name: value}),
        stream.post(FRAMES, **{name: str(value)}),
        stream.call("POST", "/v2/models/m2a/infer", json=body),
    ):
        assert refused.is_client_error
        assert message in refused.json()["error"]
    assert stream.name not in server.names()


def test_the_first_frame_after_a_restart_or_an_eviction_has_its_region(tiny, server, tmp_path):
    own = {"threshold": 0.75, "enhance": "none"}
    expected = answers(server.stream(**own), CUT_OUTS, adapt=False)
    with Server(tiny["vit"], tmp_path, env={"M2A_ROI": AS_TEXT}).ready() as first:
        assert answers(first.stream("tank", **own), FRAMES, adapt=False) == expected
        first.stream("tank", roi=ROI)  # or it would follow the next server's flag
        assert first.stop(signal.SIGTERM) == 0
    flags = ["--roi", "[0, 0, 0.5, 1]", "--threshold", "0.1", "--stream-memory-mb", "0.001"]
    with Server(tiny["vit"], tmp_path, *flags).ready() as second:
        for other in ("a", "b"):
            assert answers(second.stream("tank"), FRAMES, adapt=False) == expected
            settings = second.stream(other).ok("PATCH", "/settings", json={})
            assert (settings["roi"], settings["threshold"]) == ([0, 0, 0.5, 1], 0.1)
            assert second.metric("m2a_family", stream="tank") == 0  # it has left memory


def test_settings_are_read_while_a_long_step_holds_the_stream(vit, tmp_path):
    async def read_during_step():
        options = Options(roi=AS_TEXT)
        persistence = Persistence(
            open_store(str(tmp_path), None), lineup_of(vit, options), options, ServerMetrics()
        )
        sessions = Sessions(persistence)
        async with sessions.locked("tank") as session, AsyncExitStack() as held:
            assert persistence.may_be_behind(session)  # as it seems once a step has taken long
            return (await asyncio.wait_for(sessions.glance("tank", held, create=True), 5))[1]

    assert asyncio.run(read_during_step()).roi == tuple(ROI)
