import asyncio
import signal
import zipfile
from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image

from m2a.media import encode_png
from m2a.review.sample import ReviewFrame, Sample
from service.config import Options
from service.monitoring.metrics import ServerMetrics
from service.sessions.persistence import Persistence
from service.sessions.registry import Sessions
from service.storage.folder import FolderStore
from service.storage.reviews import Footage, Reviews
from tests.service.test_stores import WithoutDeletes
from tests.support.lineups import lineup_of
from tests.support.models import wrecked_snapshot
from tests.support.processes import Server, eventually
from tests.support.scenes import murky_scenes, scene, scenes


def kept(stream, **query):
    return stream.ok("GET", "/review", {"limit": 1000, **query})["frames"]


def label(stream, frame, value, **query):
    return stream.ok("PUT", f"/review/{frame['id']}", query, json={"label": value})


def murky(count, start=0):
    return list(map(encode_png, murky_scenes(count, start)))


def test_nothing_is_kept_unless_asked_and_keeping_changes_no_answer(server):
    plain, reviewed = server.stream(seed=1), server.stream(seed=1, review_frames=6)
    for start in range(0, 40, 8):
        replies = [each.predict(murky(8, start))["predictions"] for each in (plain, reviewed)]
        assert replies[0] == replies[1]
    assert (kept(plain), plain.state()["accuracy"], len(kept(reviewed))) == ([], None, 6)
    first = reviewed.ok("GET", "/review", {"limit": 4})
    rest = reviewed.ok("GET", "/review", {"after": first["next"]})
    assert (first["frames"] + rest["frames"], rest["next"]) == (kept(reviewed), None)


def test_a_frame_has_its_picture_and_both_answers_as_they_were_given(server):
    stream, frozen = server.stream(review_frames=100), server.stream(method="source")
    images, given = murky(32), {}
    for start in range(0, 32, 8):
        batch = images[start : start + 8]
        replies = (each.predict(batch)["predictions"] for each in (stream, frozen))
        for image, ours, theirs in zip(batch, *replies, strict=True):
            given[Image.open(BytesIO(image)).tobytes()] = ours["label"], theirs["label"]
    assert any(ours != theirs for ours, theirs in given.values())
    frames = kept(stream)
    for frame in frames:
        picture = server.http.get(f"/review/{frame['id']}")  # an id names its stream
        assert picture.headers["cache-control"] == "no-store"
        pixels = Image.open(BytesIO(picture.content)).tobytes()
        assert given.pop(pixels) == (frame["served"], frame["frozen"])
        label(stream, frame, frame["frozen"].upper(), teach=False)
    accuracy = stream.state()["accuracy"]
    agreed = sum(frame["served"] == frame["frozen"] for frame in frames) / 32
    assert (given, accuracy["labelled"]) == ({}, 32)
    assert [accuracy["served"], accuracy["frozen"]] == pytest.approx([agreed, 1])
    for bound, value in zip(("low", "high"), accuracy["served_interval"], strict=True):
        assert server.metric("m2a_accuracy", stream=stream.name, of="served", bound=bound) == value


@pytest.mark.parametrize("restored_since", [False, True])
def test_labels_are_the_guards_feedback_on_the_weights_that_answered(stream, vit, restored_since):
    unwatched = wrecked_snapshot(vit, budget=0, review_frames=100)
    stream.ok("POST", "/restore", content=unwatched)
    stream.predict(scenes(8))
    if restored_since:
        stream.ok("POST", "/restore", content=unwatched)
    for frame in kept(stream):
        label(stream, frame, frame["frozen"], teach=False)
    state = stream.state()
    assert state["accuracy"]["better"] == "frozen"
    assert ("Labels favour the frozen" in state["guard"]["explanation"]) != restored_since
    assert len(state["guard"]["events"]) == (not restored_since)
    assert stream.predict(scenes(1))["served_by"] == ("adapted" if restored_since else "source")


def test_a_label_is_replaced_taken_back_or_refused_whole(server):
    stream = server.stream(review_frames=4)
    stream.predict(scenes(2))
    frame, other = kept(stream)
    for value in ("cod", "sea bass"):
        assert label(stream, frame, value)["label"] == value
    for body in (
        {"label": " "},
        {"label": "whale"},
        {"label": {"cod": 1}},
        {"label": 3},
        {},
        {"lable": "cod"},
    ):
        assert stream.call("PUT", f"/review/{frame['id']}", json=body).status_code in (400, 422)
    assert [each["label"] for each in kept(stream)] == ["sea bass", None]
    assert [each["id"] for each in kept(stream, labelled=False)] == [other["id"]]
    assert server.stream().call("GET", f"/review/{frame['id']}").status_code == 404
    for id in ("nothing", "..-1", f"{stream.name}-0"):
        assert server.http.get(f"/review/{id}").status_code == 404

    off = stream.ok("PATCH", "/settings", json={"review_frames": 0})
    assert ("DELETE /review" in off["warnings"][0], len(kept(stream))) == (True, 1)
    label(stream, frame, None)
    assert (stream.state()["accuracy"], kept(stream)) == (None, [])
    assert stream.call("GET", "/review/export").status_code == 404


def test_a_detectors_label_is_counts_and_a_segmenters_is_the_better_mask(detector, segmenter):
    counted = detector.stream(review_frames=4, threshold=0.1, roi=[0.5, 0, 1, 1])
    reply = counted.predict(scenes(1, size=(128, 64)))["predictions"][0]
    (frame,) = kept(counted)
    answers = counted.ok("GET", f"/review/{frame['id']}/answers")
    assert frame["served"] == answers["served"]["counts"] == reply["counts"] != {}
    assert answers["size"] == [64, 64]
    assert answers["served"]["boxes"][0]["box"][0] == pytest.approx(
        reply["boxes"][0]["box"][0] - 64
    )
    label(counted, frame, {})
    assert counted.state()["accuracy"]["served_count_error"] == len(reply["boxes"])

    masked = segmenter.stream(review_frames=4)
    masked.predict(murky(4))
    for frame in kept(masked):
        assert masked.call("PUT", f"/review/{frame['id']}", json={"label": "cod"}).is_error
        label(masked, frame, "served")
    accuracy = masked.state()["accuracy"]
    assert (accuracy["served"], accuracy["difference"]) == (None, pytest.approx(1))
    assert masked.call("GET", "/review/export").status_code == 400


def test_frames_keep_to_their_bytes_survive_a_restart_and_a_new_model_and_go_with_the_stream(
    tiny, tmp_path
):
    def stored_bytes():
        files = (tmp_path / "review/!tank").glob("*")
        return sum(file.stat().st_size for file in files if not file.name.startswith("index"))

    with Server(tiny["vit"], tmp_path, "--review-mb", 0.125).ready() as server:
        tank = server.stream("Tank", review_frames=100, seed=5)
        tank.predict([encode_png(scene(n, (1280, 720))) for n in range(16)])
        label(tank, kept(tank)[0], "sea bass")
        frames, before = kept(tank), tank.state()
        assert 1 < len(frames) < 16
        assert 0 < stored_bytes() <= 128 << 10
        picture = tank.call("GET", f"/review/{frames[0]['id']}").content
        assert Image.open(BytesIO(picture)).size == (640, 360)
        server.stop(signal.SIGTERM)
    with Server(tiny["vit"], tmp_path).ready() as server:
        assert (kept(server.stream("Tank")), server.stream("Tank").state()) == (frames, before)
    with Server(tiny["retrained"], tmp_path).ready() as server:
        tank = server.stream("Tank")
        model = tank.predict(scenes(1))["model"]
        (line,) = [line for line in server.errors.splitlines() if "a new model restarts" in line]
        assert all(word in line for word in ("Tank", frames[0]["model"], model))
        assert (tank.state()["accuracy"], tank.state()["settings"]) == (None, before["settings"])
        archive = zipfile.ZipFile(BytesIO(tank.call("GET", "/review/export").content))
        assert archive.namelist()[0].startswith("sea bass/")
        assert archive.read(archive.namelist()[0]) == picture
        tank.ok("DELETE", "/streams")
        assert [path for path in (tmp_path / "review").rglob("*") if path.is_file()] == []


def test_servers_of_two_models_keep_each_others_labels_and_a_deletion_leaves_no_late_save(
    tiny, vit, tmp_path
):
    flags = ["--save-seconds", 0.2]
    with (
        Server(tiny["vit"], tmp_path, *flags).ready() as old,
        Server(tiny["retrained"], tmp_path, *flags).ready() as new,
    ):
        ours, theirs = old.stream("tank", review_frames=6), new.stream("tank")
        ours.predict(scenes(6))
        first, *others = kept(ours)
        label(ours, first, "cod")
        assert len(kept(theirs)) == 6
        for frame in others:
            label(ours, frame, "sea bass")
        theirs.predict(scenes(4, 10))
        label(theirs, kept(theirs, labelled=False)[0], "cod")
        label(ours, first, "cod")
        for stream in (ours, theirs):
            export = zipfile.ZipFile(BytesIO(stream.call("GET", "/review/export").content))
            assert len(kept(stream, labelled=True)) == len(export.namelist()) - 1 == 7

        old.stop()
        theirs.ok("DELETE", "/streams")
        saved_twice(FolderStore(tmp_path), vit, pytest.fail)  # as a slow owner would
        eventually(lambda: not (tmp_path / "review/tank").exists())


def saved_twice(store, vit, report):
    reviews = Reviews(store, report)
    frame = ReviewFrame("tank-1", 0.5, 1, vit.fingerprint, "adapted", "cod", "cod", False)
    reviews.save("tank", Sample((frame,)), Sample(), {frame.id: Footage(b"image", b"{}")})
    reviews.save("tank", Sample((frame,), weights_since=2), Sample((frame,)), {})
    return reviews


def test_a_store_that_denies_deletes_still_forgets_the_frames(vit, tmp_path):
    reviews = saved_twice(WithoutDeletes(tmp_path), vit, pytest.fail)
    (frame,) = reviews.load("tank").frames
    reviews.label(replace(frame, label="cod"), reviews.read(frame))
    assert (reviews.delete("tank"), reviews.load("tank").frames) == (False, ())


@pytest.mark.parametrize("labelled_before", ["read", "delete", "nothing"])
def test_a_frame_that_one_server_labels_while_another_evicts_it_keeps_its_image(
    vit, tmp_path, labelled_before
):
    theirs = saved_twice(FolderStore(tmp_path), vit, pytest.fail)
    base, waiting = theirs.load("tank"), [labelled_before]
    (frame,), footage = base.frames, theirs.read(base.frames[0])

    def label_once(moment):
        if moment in waiting:
            waiting.clear()
            theirs.label(replace(frame, label="cod"), footage)

    class Interrupted(FolderStore):
        def read(self, key, first=None):
            label_once("read")
            return super().read(key, first)

        def delete(self, key):
            label_once("delete")
            super().delete(key)

    store = Interrupted(tmp_path)
    Reviews(store, pytest.fail).save("tank", Sample(), base, {})
    label_once("nothing")
    assert [each.label for each in theirs.load("tank").frames] == ["cod"]
    assert theirs.read(frame) == footage


def test_a_poll_lists_no_review_and_still_sees_another_servers_label(vit, tmp_path):
    theirs, listed = saved_twice(FolderStore(tmp_path), vit, pytest.fail), []

    class Noting(FolderStore):
        def items(self, folder):
            listed.append(folder)
            return super().items(folder)

    async def polls():
        sessions = Sessions(
            Persistence(Noting(tmp_path), lineup_of(vit, Options()), Options(), ServerMetrics())
        )

        async def poll():
            listed.clear()
            await sessions.reviewing.look_for_changes("tank", by_index=True)
            async with sessions.locked("tank") as session:
                return [f.label for f in session.review.sample.frames], "review/tank" in listed

        await poll()
        assert await poll() == ([None], False)
        base = theirs.load("tank")
        (frame,), footage = base.frames, theirs.read(base.frames[0])
        labelled = base.with_frame(theirs.label(replace(frame, label="cod"), footage))
        for _ in range(3):  # by which the index that we know, and the next, are pruned
            theirs.save("tank", labelled, labelled, {})
        assert [await poll(), await poll()] == [(["cod"], True), (["cod"], False)]

    asyncio.run(polls())
