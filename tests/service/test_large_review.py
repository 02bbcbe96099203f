"""A large review takes a label without listing its files, beside another server."""

from dataclasses import replace

import pytest

from m2a.review.sample import ReviewFrame, Sample
from service.sessions.registry import LARGE_REVIEW
from service.storage import review_records as records
from service.storage.folder import FolderStore
from service.storage.reviews import Reviews
from tests.service.test_review import kept, label
from tests.service.test_stores import WithoutDeletes
from tests.support.processes import Server, eventually
from tests.support.scenes import scenes


def test_what_another_server_did_without_an_index_is_heeded(tiny, tmp_path):
    theirs = Reviews(FolderStore(tmp_path), pytest.fail)
    with Server(tiny["vit"], tmp_path).ready() as server:
        tank = server.stream("tank", review_frames=LARGE_REVIEW + 9, method="source")
        for _ in range(2):
            tank.predict(scenes(LARGE_REVIEW // 2 + 5))
        tank.ok("PATCH", "/settings", json={"seed": 1})  # which saves it
        removed, marked, undone, other, replaced, *_ = theirs.load("tank").frames
        assert len(kept(tank)) > LARGE_REVIEW

        def put(frame, value):
            return tank.call("PUT", f"/review/{frame.id}", json={"label": value}).status_code

        def they_label(frame):
            theirs.label(replace(frame, label="cod"), theirs.read(frame))

        theirs.delete("tank", removed.id)
        assert put(removed, "cod") == 404
        Reviews(WithoutDeletes(tmp_path), pytest.fail).delete("tank", marked.id)
        assert put(marked, "cod") == 404
        they_label(undone)
        assert put(undone, None) == 200
        kept(tank)  # which catches up with the index that followed
        they_label(other)
        they_label(replaced)
        assert label(tank, vars(replaced), "sea bass")["label"] == "sea bass"

        wanted = {other.id: "cod", replaced.id: "sea bass"}
        assert {frame.id: frame.label for frame in theirs.load("tank").labelled} == wanted
        eventually(lambda: tank.state()["teaching"]["labels"] == 2, 20)
        assert {frame["id"]: frame["label"] for frame in kept(tank, labelled=True)} == wanted


def test_an_index_opens_alike_where_it_was_not_written_and_damage_shows_where_it_was():
    frame = ReviewFrame("tank-1", 0.5, 1, "model", "adapted", {"sei": 2, "bløt": 1}, {}, True)
    data = records.write_index(sample := Sample((frame,), forgotten_at={"b": 1, "a": 2}))
    assert records.read_index("index", data) == records.read_index("index", data + b" ") == sample
    with pytest.raises(ValueError, match="checksum"):
        records.read_index("index", data.replace(b"sei", b"cod"))
