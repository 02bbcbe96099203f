"""Counts on a server: by period, through restarts and failures, and as events and metrics."""

import csv
import json
import signal
import time

import numpy as np
import pytest

from evaluation.count.video import VideoWriter
from m2a import Stream, load_model
from m2a.tracking.tally import DAY, Day
from service.errors import StoreError
from service.storage.counts import Counts
from service.storage.folder import FolderStore
from tests.service.test_feed import lines
from tests.service.test_feed_events import hook, mosquitto, subscribed
from tests.service.test_monitoring import MONITORING, prometheus, promtool
from tests.support.commands import command
from tests.support.processes import Server, eventually, free_port, python
from tests.support.traffic import GATE, PEN, send, street, totals, walk

pytestmark = pytest.mark.xdist_group("counts")
NOON = 1_799_060_400  # 2027-01-04, in Oslo


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def site(squares, state):
    with Server(squares, state, "--timezone", "europe/oslo").ready() as running:
        yield running


def counts(stream, **query):
    return stream.ok("GET", "/counts", query)["counts"]


def entered(stream):
    return totals(counts(stream)).get(("gate", "in", "red"), 0)


def test_hours_tell_an_outage_from_an_empty_road(site):
    stream = site.stream(lines={"=gåte": GATE["gate"]})
    predictions = send(stream, walk(NOON))
    [event] = [event for each in predictions for event in each["events"]]
    assert event.pop("id")
    wanted = {"place": "=gåte", "direction": "in", "label": "red"}
    assert event == wanted | {"track": predictions[0]["boxes"][0]["track"], "time": NOON + 1.2}
    assert stream.ok("GET", "/frame")["prediction"]["boxes"][0]["box"] == [136, 28, 152, 44]
    send(stream, walk(NOON))  # as after a lost reply
    send(stream, walk(NOON + 7200, last=0.2))

    hours = [row for row in counts(stream, every=3600) if row["direction"] == "in"]
    assert hours == [
        wanted
        | {"start": f"2027-01-04T{hour}:00:00+01:00", "watched_seconds": seen, "count": count}
        for hour, seen, count in [(12, 2, 1), (13, 0, 0), (14, 2, 0)]
    ]
    [day, _] = counts(stream, every=DAY, timezone="Pacific/Honolulu", since=0)
    assert (day["start"], day["count"]) == ("2027-01-04T00:00:00-10:00", 1)
    assert counts(stream, timezone="America/Lima")[0]["start"] == "2027-01-04T00:00:00-05:00"
    assert totals(counts(stream, since="2027-01-04T12:01")) == {}
    assert counts(stream, until=NOON) == []
    sheet = stream.call("GET", "/counts", {"format": "csv"}).content.decode()
    assert sheet.startswith("\ufeffstart,watched_seconds,place,direction,label,count\r\n")
    assert totals(csv.DictReader(sheet.splitlines())) == {("'=gåte", "in", "red"): 1}

    for query, message in [
        ({"since": "yesterday"}, "since must be Unix seconds"),
        ({"since": NOON, "until": NOON - 1}, "before until"),
        ({"timezone": "../etc/passwd"}, "no time zone"),
        ({"every": 0}, "every"),
        ({"stream": "nobody"}, "no stream"),
    ]:
        reply = stream.call("GET", "/counts", query)
        assert reply.is_client_error
        assert message in reply.json()["error"]


def test_counts_outlive_a_reset_and_a_restore_and_stay_with_their_camera(site, state):
    stream, other, frames = site.stream(lines=GATE), site.stream(), walk(NOON)
    send(stream, frames[:4])
    snapshot = {"snapshot": stream.ok("POST", "/snapshots")["id"]}
    stream.ok("POST", "/reset")
    send(stream, frames[4:8])
    for each in (stream, other):
        each.ok("POST", "/restore", snapshot)
        send(each, frames[6:])
    assert (entered(stream), entered(other)) == (1, 0)

    reply = stream.post([b""], times="1e13")
    assert "not milliseconds" in reply.json()["error"]
    send(stream, walk(NOON - 3600), adapt=False)
    assert entered(stream) == 2
    assert site.logged(
        "the frames' clock has jumped back, so their tracks have ended; counting goes on"
    )
    assert list((state / "counts" / stream.name).rglob("04.*"))
    stream.ok("DELETE", "/streams")
    assert not list((state / "counts" / stream.name).rglob("04.*"))
    assert stream.call("GET", "/counts").status_code == 404


def test_a_kill_loses_one_interval_at_most_and_a_stop_loses_nothing(squares, tmp_path):
    flags, third = ("--lines", "gate=0.5,1,0.5,0", "--save-seconds", 600), walk(NOON + 200)
    with Server(squares, tmp_path, *flags).ready() as first:
        send(stream := first.stream("road"), walk(NOON)[:8])
        eventually(lambda: list(tmp_path.glob("counts/road/*/04.*")))
        send(stream, walk(NOON)[8:] + walk(NOON + 100))
        assert entered(stream) == 2
    with Server(squares, tmp_path, *flags).ready() as second:
        send(stream := second.stream("road"), walk(NOON))
        assert entered(stream) == 1
        send(stream, third[:5])
        second.stop(signal.SIGTERM)
    with Server(squares, tmp_path, *flags).ready() as last:
        send(stream := last.stream("road"), third[6:])
        assert entered(stream) == 2


def test_a_batch_that_is_written_again_counts_once_and_damage_costs_only_the_last(tmp_path):
    class Forgetful(FolderStore):
        def create(self, key, data):
            super().create(key, data)
            raise StoreError("no answer")

    day, damage = Day([("gate", "in", "red")], np.int32([[0], [5], [1]]), np.zeros((0, 2))), []
    store = Counts(FolderStore(tmp_path), damage.append)

    def total():
        return sum(each.day.rows[2].sum() for each in store.read([*store.files("road").values()]))

    with pytest.raises(StoreError):
        Counts(Forgetful(tmp_path), damage.append).add("road", "a", {7: day, 8: day})
    for batch in "abc":
        store.add("road", batch, {7: day, 8: day})
    assert (total(), damage) == (6, [])
    *_, newest = files = sorted(tmp_path.rglob("09.*"))
    newest.write_bytes(newest.read_bytes().replace(b"gate", b"gaze"))
    assert (len(files), total(), len(damage)) == (2, 5, 1)


def test_the_feeder_counts_as_the_library_and_count_do_and_sends_each_crossing(
    site, squares, tmp_path
):
    with VideoWriter(video := tmp_path / "road.mp4", 20) as writer:
        for n, x in enumerate(np.linspace(-0.1, 1.1, 100).tolist()):
            writer.write(street(red=x, blue=1 - x), n / 20)
    library = Stream(load_model(squares), lines=GATE, zones=PEN)
    taken = [frame.number for frame, _ in library.follow(video)]
    assert (library.counts.total(), len(taken) < 50) == (6, True)

    places = "--line", "gate=0.5,1,0.5,0", "--zone", "pen=0.3,0.2,0.7,0.2,0.7,0.8,0.3,0.8"
    command("count", video, "--model", squares, *places, "--out", tmp_path)
    assert totals(csv.DictReader((tmp_path / "counts.csv").open())) == library.counts

    stream, port = site.stream(lines=GATE, zones=PEN), free_port()
    topic = f"m2a/{stream.name}/crossings"
    with mosquitto(tmp_path, port), subscribed(port) as heard, hook() as (url, posted):
        flags = "--mqtt", f"mqtt://127.0.0.1:{port}", "--webhook", url, "--on-change", "--hold", 99
        flags += "--batch-size", 16
        flags += "--stream", stream.name, "--url", site.url, "--start", "2027-01-04T12:00+01:00"
        fed = python("service.feed", video, *flags)
        assert fed.returncode == 0, fed.stderr
        printed = [event for line in lines(fed.stdout) for event in line["events"]]
        wanted = [event | {"stream": stream.name} for event in printed]
        eventually(lambda: list(map(json.loads, heard(topic))) == wanted)
        assert [each.event for each in posted if "place" in each.event] == wanted
        with subscribed(port) as later:
            eventually(lambda: later(f"m2a/{stream.name}/status") and later(f"m2a/{stream.name}"))
            assert later(topic) == []
    assert totals(counts(stream, since=NOON, until=NOON + 5)) == library.counts
    assert (len(printed), stream.state()["frames"]) == (6, len(taken))


def test_the_dashboards_panels_show_crossings_zones_and_stays(site, tmp_path):
    stream = site.stream(lines=GATE, zones=PEN)
    with prometheus(tmp_path, [site]) as query:
        eventually(lambda: query(f'm2a_crossings_total{{stream="{stream.name}"}} == 0'))
        send(stream, walk(time.time()) + walk(time.time() + 3, last=0.45, colour="blue"))
        panels = json.loads((MONITORING / "dashboard.json").read_bytes())["panels"][-3:]
        crossings, present, stay = (
            panel["targets"][0]["expr"].replace("$stream", stream.name) for panel in panels
        )
        assert eventually(lambda: len(query(crossings)) == 4)
        assert [each["metric"] for each in query(f"{present} == 1")] == [
            {"place": "pen", "class": "blue"}
        ]
        assert [float(each["value"][1]) for each in query(stay)] == [pytest.approx(1, abs=0.21)]
    promtool("check", "metrics", input=site.http.get("/metrics").text)
