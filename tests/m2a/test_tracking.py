"""Tracks, lines and zones in the library."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from evaluation.count.video import VideoWriter
from m2a import Crossing, Frame, Stream, load_model
from m2a.errors import ArgumentError, DataError, SettingsError
from m2a.tracking import colours
from m2a.tracking.periods import edges_of, read_time, time_zone
from m2a.tracking.places import Places
from m2a.tracking.table import Table
from m2a.tracking.tally import DAY, Tally, added
from m2a.tracking.tracker import MOST_TRACKS, Tracker
from m2a.tracking.tracks import Sightings
from tests.support.traffic import GATE, LABELS, PEN, street, walk

ONE_IN = {("gate", "in", "red"): 1}


@pytest.fixture(scope="module")
def model(squares):
    return load_model(squares)


def events(predictions):
    return [event for each in predictions for event in each.events]


def boxes_at(centres, classes=0, side=0.08):
    centres = np.reshape(centres, (-1, 2)).astype(float)
    count, look = len(centres), np.full(colours.SIZE, colours.SIZE**-0.5, np.float32)
    return Sightings(
        centres,
        np.full((count, 2), side),
        np.full(count, 0.9),
        np.full(count, classes),
        np.ones(count, bool),
        np.tile(look, (count, 1)),
        np.ones(2),
        np.array([(0, 0), (1, 1)]),
    )


def crossed(path, places=None):
    """Of one thing's times, centres and, if they are given, classes."""
    tracker, found = Tracker.start(2, places or Places(GATE, {})), []
    for time, *box in path:
        tracker, _, crossings = tracker.step(boxes_at(*box), time)
        found += [(each.direction, int(track["votes"].argmax())) for track, each in crossings]
    return found


def test_crossings_have_a_direction_a_class_and_a_stay(model):
    stream = Stream(model, lines=GATE, zones=PEN)
    steps = enumerate(np.linspace(0.1, 0.9, 17).tolist())
    found = [stream.predict(Frame(street(red=x, blue=1 - x), n / 5))[0] for n, x in steps]
    assert stream.counts == {
        ("gate", "in", "red"): 1,
        ("gate", "out", "blue"): 1,
        **{("pen", way, colour): 1 for way in ("in", "out") for colour in ("red", "blue")},
    }
    assert len({(box.label, box.track) for each in found for box in each.boxes}) == 2
    assert [found[n].zones for n in (0, 8)] == [{"pen": {}}, {"pen": {"red": 1, "blue": 1}}]
    assert found[8].boxes[0].stayed_seconds == {"pen": pytest.approx(0.6)}
    stays = [each.stayed_seconds for each in events(found) if each.stayed_seconds]
    assert stays == pytest.approx([1.6, 1.6])
    assert len({each.id for each in events(found)}) == 6


def test_a_track_outlasts_a_pillar_over_the_line(model):
    stream = Stream(model, lines=GATE)
    for n, frame in enumerate(walk(steps=31)):
        stream.predict(replace(frame, image=street()) if 11 < n < 19 else frame)
    assert stream.counts == ONE_IN


def test_frames_that_come_again_late_or_shuffled_count_once(model):
    stream, frames = Stream(model, lines=GATE), walk()
    first = stream.predict(frames[7::-1])
    assert events(stream.predict(frames[:8])) == []
    stream.predict(frames[9:])
    [late] = stream.predict(frames[8])
    assert (late.boxes[0].track, stream.counts) == (first[0].boxes[0].track, ONE_IN)

    untimed = Stream(model, lines=GATE)
    for _ in range(2):
        untimed.predict([frame.image for frame in frames])
    assert untimed.counts == ONE_IN


def test_frames_count_once_with_whole_seconds_or_with_no_times(model):
    stream = Stream(model, lines=GATE)
    for frame in walk(steps=21):
        stream.predict(replace(frame, time=int(frame.time)))
    assert stream.counts == ONE_IN
    stream = Stream(model, lines=GATE)
    for colour in LABELS:
        stream.predict([frame.image for frame in walk(colour=colour)])
    assert stream.counts == {("gate", "in", colour): 1 for colour in LABELS}


@pytest.mark.parametrize("empty_frames", [0, 1])
def test_the_next_car_on_an_empty_road_is_not_the_last_one_come_back(empty_frames):
    one = [(x, 0.5) for x in np.arange(0.12, 0.9, 0.08)] + [[]] * empty_frames
    path = [(3 * car + n / 15, centre) for car in range(8) for n, centre in enumerate(one)]
    assert crossed(path) == [("in", 0)] * 8
    whole = Places({}, {"all": [[0, 0], [1, 0], [1, 1], [0, 1]]})
    assert Counter(crossed([(-1, []), *path, (30, [])], whole)) == {("in", 0): 8, ("out", 0): 8}


def test_nothing_counts_across_an_outage_though_a_slow_camera_does():
    places = np.arange(0.2, 0.8, 0.06).tolist()
    assert crossed((n / 2 + 10 * (x > 0.52), (x, 0.5)) for n, x in enumerate(places)) == []
    assert crossed((10 * n, (x, 0.5)) for n, x in enumerate(places)) == [("in", 0)]


def test_a_thing_that_is_parked_at_the_edge_enters_its_zone_once():
    arrives = [(n / 5, (x, 0.5)) for n, x in enumerate([*np.arange(0.5, 0.93, 0.03), *[0.93] * 9])]
    leaves = [(100 + n / 5, (x, 0.5)) for n, x in enumerate(np.arange(0.93, 0.5, -0.03))]
    zone = {"right": [[0.7, 0], [1, 0], [1, 1], [0.7, 1]]}
    assert crossed(arrives + leaves, Places({}, zone)) == [("in", 0), ("out", 0)]


def test_a_clock_that_jumps_back_ends_the_tracks_and_counting_goes_on(model):
    stream = Stream(model, lines=GATE)
    [*_, before] = stream.predict(walk(1000))
    with pytest.warns(UserWarning, match="jumped back"):
        after = stream.predict(walk(0))
    assert after[0].boxes[0].track > before.boxes[0].track
    stream.predict(walk(1000))  # these are still known
    assert stream.counts == {("gate", "in", "red"): 2}


@pytest.mark.parametrize("cut", [0, 4, 7])
def test_a_snapshot_neither_loses_nor_repeats_a_track(model, tmp_path, cut):
    first, second, frames = Stream(model, lines=GATE, zones=PEN), Stream(model), walk()
    first.predict(frames[:cut])
    first.save(tmp_path / "saved")
    second.restore(tmp_path / "saved")
    assert second.predict(frames[cut:]) == first.predict(frames[cut:])
    counts = first.counts.copy()
    first.restore(tmp_path / "saved")
    first.predict(frames[cut:])
    assert first.counts == counts
    assert counts["gate", "in", "red"] == 1


@given(st.lists(st.floats(0.02, 0.5), min_size=25, max_size=25), st.booleans())
def test_a_walk_counts_once_however_uneven_its_frames_are(gaps, rightward):
    times = np.cumsum([0, *gaps])
    places = 0.1 + 0.8 * times / times[-1]
    path = [(t, (x if rightward else 1 - x, 0.5)) for t, x in zip(times, places, strict=True)]
    assert crossed(path) == [("in" if rightward else "out", 0)]


@given(st.lists(st.floats(-0.039, 0.039), min_size=20, max_size=40), st.booleans())
def test_a_thing_that_sways_on_a_line_counts_once_at_most(offsets, arrives):
    places = [*np.arange(0.3, 0.5, 0.02)[: 10 * arrives], *(0.5 + np.array(offsets))]
    assert len(crossed((n / 4, (x, 0.5)) for n, x in enumerate(places))) <= 1


def test_a_class_is_its_boxes_vote_and_a_line_has_ends():
    path = [(n / 5, (0.2 + n / 30, 0.7), int(n < 2 or 8 < n < 12)) for n in range(18)]
    assert crossed(path) == [("in", 0)]
    assert crossed(path, Places({"short": [[0.5, 0.5], [0.5, 0]]}, {})) == []


def test_a_thousand_boxes_a_frame_and_a_month_of_things_keep_the_state_small():
    tracker, random = Tracker.start(2, Places(GATE, PEN)), np.random.default_rng(0)
    for time in range(3):
        tracker = tracker.step(boxes_at(random.random((1000, 2)), side=0.002), time / 10).tracker
    assert len(tracker.tracks) == MOST_TRACKS
    for time in range(20, 30 * DAY, 9000):
        tracker = tracker.remembering(time).step(boxes_at(random.random((3, 2))), time).tracker
    assert (len(tracker.tracks), len(tracker.recent)) == (3, 256)


def test_a_still_scene_costs_next_to_nothing_and_whoever_enters_is_counted(model, tmp_path):
    random, places = np.random.default_rng(0), [*[-1] * 400, *np.linspace(-0.1, 1.1, 30)]
    with VideoWriter(tmp_path / "still.mp4", 10) as video:
        for n, x in enumerate(places):
            noisy = np.asarray(street(red=x, blue=0.5)) + random.normal(0, 3, (120, 160, 1))
            video.write(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), n / 10)
    stream = Stream(model, lines=GATE)
    taken = [frame.number for frame, _ in stream.follow(tmp_path / "still.mp4")]
    assert 0 < sum(number < 400 for number in taken) < 20
    assert stream.counts == ONE_IN


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lines": {"a": [[0.5, 0.5], [0.5, 0.5]]}}, "are the same"),
        ({"lines": {"a": [[320, 0], [320, 480]]}}, "divide pixels"),
        ({"lines": {"a": [[0, 0], [0, float("nan")]]}}, "from 0 to 1"),
        ({"lines": [[0, 0], [1, 1]]}, "lines by name"),
        ({"lines": {" ": GATE["gate"]}}, "printable"),
        ({"lines": dict.fromkeys(map(str, range(65)), GATE["gate"])}, "at most 64 lines"),
        ({"zones": {"a": [[0, 0], [0.5, 0.5], [1, 1]]}}, "on one line"),
        ({"zones": {"gate": PEN["pen"]}, "lines": GATE}, "both a line and a zone"),
    ],
)
def test_a_bad_place_is_named(model, settings, message):
    with pytest.raises(SettingsError, match=message):
        Stream(model, **settings)


def test_a_classifier_and_a_time_in_milliseconds_are_refused(model, vit):
    with pytest.raises(SettingsError, match="lines is for a detector"):
        Stream(vit, lines=GATE)
    with pytest.raises(ArgumentError, match="in seconds"):
        Stream(model, lines=GATE).predict(Frame(street(), 1.8e12))


@given(
    st.lists(st.tuples(st.floats(0, 3 * DAY), st.sampled_from("ab")), max_size=30),
    st.lists(st.tuples(st.integers(0, 3 * DAY), st.integers(1, DAY)), max_size=6),
    st.sampled_from([None, 900, 3600, 7000, DAY]),
    st.integers(0, DAY),
)
def test_periods_hold_each_crossing_and_each_watched_second_once(crossings, spans, every, since):
    halves, until = (Tally(), Tally()), since + 2 * DAY
    for n, (time, label) in enumerate(crossings):
        halves[n % 2].add([Crossing("", "gate", "in", label, 1, time)], [])
    is_watched = np.zeros(4 * DAY, bool)
    for n, (start, length) in enumerate(spans):
        halves[n % 2].add([], [(start, start + length)])
        is_watched[start : start + length] = True
    table = Table(edges := edges_of(since, until, every, time_zone("asia/kathmandu")))
    for number, day in added(*(each.by_day() for each in halves)).items():
        table.add(number, day)
    rows = table.rows(["gate"], None)
    inside = [(edges[edges <= t][-1], label) for t, label in crossings if since <= t < until]
    assert {(r.start, r.label): r.count for r in rows if r.count} == Counter(inside)
    watched = {row.start: row.watched_seconds for row in rows}
    for start, end in zip(edges.astype(int), edges[1:].astype(int), strict=False):
        assert watched.get(start, 0) == is_watched[start:end].sum()


def test_days_and_hours_follow_summer_time():
    oslo = time_zone("Europe/Oslo")
    since, until = (read_time("", day, oslo).timestamp() for day in ("2027-10-30", "2027-11-02"))
    assert (np.diff(edges_of(since, until, DAY, oslo)) / 3600).tolist() == [24, 25, 24]
    assert np.diff(edges_of(since, until, 3600, oslo)).tolist() == [3600] * 73


def test_times_are_read_as_users_type_them():
    oslo, right = ZoneInfo("Europe/Oslo"), datetime.fromisoformat("2027-01-04T00:00+01:00")
    forms = "2027-01-04", "20270104", "2027-01-04 00:00", "2027-01-03t23:00z", "1799017200"
    assert {read_time("since", each, oslo) for each in (*forms, "2027-01-04T00:00 01:00")} == {
        right
    }
    for wrong in ("4/1/2027", "1799017200000", "nan", "0001-01-01", "2027-02-30"):
        with pytest.raises(DataError, match="since must be Unix seconds"):
            read_time("since", wrong, oslo)
