"""Damage anywhere in a save or a snapshot: it restores exactly, or it is reported."""

import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from m2a import Stream
from m2a.errors import SnapshotError
from m2a.state.snapshot import read_snapshot, write_snapshot
from m2a.stored import leaves
from service.storage.folder import FolderStore
from service.storage.listing import save_key
from service.storage.notes import Notes
from service.storage.saves import Saves
from tests.support.processes import Server
from tests.support.scenes import scenes


@pytest.fixture(scope="module")
def states(vit):
    """Three of one stream's, each with frames pending."""
    stream, states = Stream(vit, learning_rate=0.01), []
    for step in range(3):
        stream.predict(scenes(5, 5 * step))
        stream.predict(scenes(1, 50 + step))
        states.append(stream.state)
    return states


@st.composite
def damaged(draw, whole):
    header = 8 + int.from_bytes(whole[:8], "little")
    # The header is a small part of the file, and holds most of the ways to go wrong.
    at = draw(st.integers(0, 8) | st.integers(0, header) | st.integers(0, len(whole) - 1))
    end = min(at + draw(st.sampled_from([1, 2, 16, 512, 4096])), len(whole))
    before, part, after = whole[:at], whole[at:end], whole[end:]
    flipped = bytes([part[0] ^ 1 << draw(st.integers(0, 7))]) + part[1:]
    replacements = [flipped, bytes(len(part)), b"", part * 2, part[::-1], b" " * len(part)]
    replaced = [before + new + after for new in replacements]
    return draw(st.sampled_from([*replaced, before, whole + part, bytes(len(whole))]))


def are_equal(first, second):
    ours, theirs = dict(leaves(first)), dict(leaves(second))
    return (first.settings, ours.keys()) == (second.settings, theirs.keys()) and all(
        torch.equal(value, theirs[path]) if torch.is_tensor(value) else value == theirs[path]
        for path, value in ours.items()
    )


@settings(max_examples=1000)
@given(st.data())
def test_a_damaged_snapshot_restores_exactly_or_is_refused(vit, states, choices):
    file = choices.draw(damaged(write_snapshot(vit, states[-1])))
    try:
        restored = read_snapshot(vit, file)
    except SnapshotError as error:
        assert type(error) is SnapshotError  # noqa: PT017  (not another model's, or a newer one)
    else:
        assert are_equal(restored, states[-1])


@settings(max_examples=200)
@given(st.data(), st.integers(1, 2))
def test_the_newest_whole_save_is_used_and_those_after_it_are_reported(vit, states, choices, hit):
    with tempfile.TemporaryDirectory() as folder:
        reports = []
        saves = Saves(FolderStore(Path(folder)), reports.append)
        for after, state in enumerate(states):
            saves.save("tank", vit, after, "writer", state, Notes())
        for revision in (3, 2)[:hit]:
            path = Path(folder, save_key("tank", vit.fingerprint, revision))
            path.write_bytes(choices.draw(damaged(path.read_bytes())))

        loaded = saves.load("tank", lambda _: vit)
        assert len(reports) <= hit
        assert are_equal(loaded.state, states[-1 - len(reports)])
        assert saves.save("tank", vit, loaded.revision, "next", states[0], Notes()) == 4
        assert are_equal(saves.load("tank", lambda _: vit).state, states[0])


def overwritten(whole):
    return whole[:-5000] + b"\1" * 4096 + whole[-904:]


@pytest.mark.parametrize("damage", [overwritten, lambda _: b""], ids=["overwritten", "emptied"])
def test_a_server_reports_a_damaged_save_and_keeps_a_deleted_stream_deleted(tiny, tmp_path, damage):
    with Server(tiny["vit"], tmp_path).ready() as server:
        for name in ("tank", "deleted"):
            for seed in (1, 2, 3):
                server.stream(name, seed=seed)
        snapshot = server.stream("tank").ok("POST", "/snapshots")
        server.stream("deleted").ok("DELETE", "/streams")
    for folder in ("streams/tank", "snapshots"):
        newest = max((tmp_path / folder).iterdir())
        newest.write_bytes(damage(newest.read_bytes()))

    with Server(tiny["vit"], tmp_path).ready() as server:
        tank = server.stream("tank")
        assert server.names() == ["tank"]
        assert tank.state()["settings"]["seed"] == 2
        assert server.metric("m2a_store_failures_total", operation="damaged") == 1
        assert "streams/tank/" in server.logged("store failure")[0]["problem"]
        assert tank.call("POST", "/restore", {"snapshot": snapshot["id"]}).status_code == 400
        assert server.stream("deleted").call("GET", "/state").status_code == 404
