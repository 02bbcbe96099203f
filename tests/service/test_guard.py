"""The guard as an operator meets it, on real fish."""

import pytest

from evaluation.corruptions import corrupted_png
from m2a.data.samples import find_samples


@pytest.fixture(scope="module")
def fish(data):
    return find_samples(data / "fish/stream/frames.csv")


def batches(samples, corruption="none"):
    for start in range(0, len(samples), 16):
        part = samples[start : start + 16]
        read = (
            (lambda path: path.read_bytes())
            if corruption == "none"
            else lambda path: corrupted_png(path, corruption, 3)
        )
        yield [read(sample.path) for sample in part], [sample.truth for sample in part]


def wrong(reply, truths):
    return sum(p["label"] != truth for p, truth in zip(reply["predictions"], truths, strict=True))


def feedback(stream, images, labels):
    return stream.call(
        "POST", "/feedback", files=[("files", i) for i in images], data={"labels": labels}
    )


def collapsed(server, fish):
    """A stream that a bad setting wrecked before it was guarded."""
    stream = server.stream(guard=False, learning_rate=0.2)
    for images, _ in batches(fish[:64]):
        stream.predict(images)
    stream.ok("PATCH", "/settings", json={"guard": True, "learning_rate": 1e-3})
    return stream


def test_a_fine_tuned_head_knows_fish_from_other_tracks(fish_server, fish):
    stream, sample = fish_server.stream(method="source"), fish[::10]
    errors = sum(wrong(stream.predict(images), truths) for images, truths in batches(sample))
    assert errors < 0.25 * len(sample)  # always the commonest species would err on half


def test_a_collapse_is_caught_explained_and_recovered_from(fish_server, fish):
    stream, frozen, served = collapsed(fish_server, fish), fish_server.stream(method="source"), []
    # These two outlast a fall-back, and without them its answers are exactly the frozen model's.
    stream.ok("PATCH", "/settings", json={"enhance": "none", "temporal_smoothing": "off"})
    for images, truths in batches(fish[64:1200], "gaussian_noise"):
        reply = stream.predict(images)
        if not served:
            assert wrong(reply, truths) > wrong(frozen.predict(images), truths) + 2
        if reply["served_by"] == "source" and "source" not in served:
            assert reply["predictions"] == frozen.predict(images)["predictions"]
            assert "frozen model answers" in stream.state()["guard"]["explanation"]
            assert (
                fish_server.metric("m2a_guard_verdict", stream=stream.name, verdict="doubtful") == 1
            )
        served.append(reply["served_by"])
        if served[-2:] == ["source", "adapted"]:
            break
    assert served.index("source") <= 2
    assert wrong(reply, truths) <= wrong(frozen.predict(images), truths) + 1

    kinds = ["fell_back", "rolled_back", "resumed"]
    assert [event["kind"] for event in stream.state()["guard"]["events"]][:3] == kinds
    assert [line["event"] for line in fish_server.logged("guard") if line["stream"] == stream.name][
        :3
    ] == kinds


def test_labels_overrule_the_unlabelled_signs_both_ways(fish_server, fish):
    stream, ((images, truths),) = collapsed(fish_server, fish), batches(fish[::190])
    its_own = [p["label"] for p in stream.predict(images, adapt=False)["predictions"]]
    assert feedback(stream, images, truths[:3]).status_code == 400
    assert feedback(stream, images[:1], ["pike"]).status_code == 400

    report = feedback(stream, images, truths).json()
    assert (report["better"], report["adapted_correct"] < report["frozen_correct"]) == (
        "frozen",
        True,
    )
    assert stream.predict(images, adapt=False)["served_by"] == "source"

    report = feedback(stream, images, its_own).json()  # a new label takes the old one's place
    assert report["better"] == "adapted"
    assert {stream.predict(images)["served_by"] for images, _ in batches(fish[:64])} == {"adapted"}
    assert max(stream.state()["guard"]["signals"].values()) >= 1


def test_a_retry_of_feedback_is_no_new_evidence(fish_server, fish):
    stream, ((images, _),) = collapsed(fish_server, fish), batches(fish[::190])
    ours, frozen = (
        [p["label"] for p in each.predict(images, adapt=False)["predictions"]]
        for each in (stream, fish_server.stream(method="source"))
    )
    disputed = [row for row in range(len(images)) if ours[row] != frozen[row]]

    def better(rows):
        reply = feedback(stream, [images[r] for r in rows], [frozen[r] for r in rows])
        return reply.json()["better"]

    assert [better(disputed[:1]) for _ in range(3)] == ["undecided"] * 3
    assert better(disputed[:1] * 3) == "undecided"
    assert better(disputed[:3]) == "frozen"
