"""Labels change the answers at once, do no harm, and are part of the state."""

import random
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from m2a import M2AError, Stream, load_model
from m2a.errors import SnapshotError
from m2a.models.backends.base import Output
from m2a.state.snapshot import read_snapshot, write_snapshot
from m2a.state.stream import with_weights_of
from m2a.teaching.asking import by_worth
from m2a.teaching.examples import Examples
from m2a.teaching.glimpses import Glimpses
from m2a.teaching.memory import Memory
from m2a.teaching.report import teaching_report
from tests.support.models import LABELS, tiny_checkpoint
from tests.support.scenes import scene, scenes

COLOURS = ["red", "green", "blue", "yellow"]
GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
g (float[n,3,32,32] images) => (float[n,2] scores) {
    pooled = GlobalAveragePool(images) flat = Flatten(pooled) %s
}"""
HEAD = "w = Constant<value=float[3,2] {1, -1, 0, 0, 0, 0}>() scores = MatMul(flat, w)"
NO_HEAD = "two = Constant<value=int64[2] {0, 1}>() scores = Gather<axis=1>(flat, two)"


def tinted(colour, count, start=0):
    tint = Image.new("RGB", (32, 32), colour)
    return [Image.blend(scene(start + number), tint, 0.7) for number in range(count)]


def labels_of(stream, images):
    return [each.label for each in stream.predict(images, adapt=False)]


def another(model, label):
    return next(each for each in model.labels if each != label)


@pytest.fixture(scope="module")
def clusters(vit):
    """Twelve kinds of thing in four classes. The model takes three kinds for another class."""
    random = torch.Generator().manual_seed(0)
    kinds = torch.randint(12, (900,), generator=random)
    centres = torch.randn(12, vit.feature_count, generator=random)
    features = centres[kinds] + 0.5 * torch.randn(900, vit.feature_count, generator=random)
    truths, logits = kinds % 4, 0.3 * torch.randn(900, 4, generator=random)
    logits[range(900), truths] += 7
    logits[range(900), (truths + 1) % 4] += 8 * (kinds < 3)
    return Output(logits, features), truths


def taught(vit, clusters, rows, labels=None, memory=None):
    output, truths = clusters
    memory = memory or Memory.start(vit).after(output[list(range(300))])
    labels = truths[rows].tolist() if labels is None else labels
    return memory.taught(
        Examples.labelled(Glimpses.of(vit, output[rows]), rows, [[n] for n in labels])
    )


def error(memory, clusters):
    output, truths = clusters
    return float((memory.corrected(output).argmax(1) != truths)[300:].float().mean())


def test_the_frames_that_it_asks_for_teach_more_than_others_until_it_says_that_none_helps(
    vit, clusters
):
    memory, pool = taught(vit, clusters, []), list(range(300))
    untaught, errors, helps = error(memory, clusters), [], []
    for _ in range(30):
        row = pool.pop(by_worth(memory, Glimpses.of(vit, clusters[0][pool]))[0])
        memory = taught(vit, clusters, [row], memory=memory)
        errors.append(error(memory, clusters))
        helps.append(teaching_report(memory, is_on=True).helps)
    assert untaught > 0.2
    assert errors[5] < 0.02
    assert error(taught(vit, clusters, list(range(6))), clusters) > 0.05
    assert helps[0]
    assert not helps[-1]


@given(st.integers(0, 1000), st.sampled_from([1, 3, 10, 30]))
def test_a_tenth_of_wrong_labels_does_no_harm(vit, clusters, seed, count):
    rows = random.Random(seed).sample(range(300), count)
    labels = [(n + 2 * (p % 10 == 0)) % 4 for p, n in enumerate(clusters[1][rows].tolist())]
    memory = taught(vit, clusters, rows, labels)
    assert error(memory, clusters) <= error(taught(vit, clusters, []), clusters) + 0.01
    if count == 30:
        assert set() < set(memory.fit.are_suspect.nonzero()[:, 0].tolist()) <= {0, 10, 20}


def test_a_held_out_answer_is_that_of_a_fit_without_the_label(vit, clusters, monkeypatch):
    monkeypatch.setattr("m2a.teaching.fit.FIRST_LABELS_NOISE", 0)
    monkeypatch.setattr("m2a.teaching.fit.ROUNDS", 1)
    monkeypatch.setattr("m2a.teaching.fit._spread", lambda *_: 1.5)
    rows = list(range(12))
    held_out = taught(vit, clusters, rows).fit.held_out.all_scores(4)
    for row in rows:
        others = taught(vit, clusters, [each for each in rows if each != row])
        expected = others.scores(Glimpses.of(vit, clusters[0][[row]]))[0]
        assert held_out[row] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "settings", [{}, {"guard": False, "min_batch": 1}, {"teaching": "on", "method": "source"}]
)
def test_a_label_changes_the_next_answer_and_goes_when_taken_back(vit, settings):
    stream, image = Stream(vit, **settings), scene(99)
    stream.predict(scenes(8))
    [before] = stream.predict(image, adapt=False, top_k=4)
    stream.teach(image, label := another(vit, before.label))
    assert labels_of(stream, image) == [label]
    stream.change(teaching="off")
    assert labels_of(stream, image) == [before.label]
    stream.change(teaching="on")
    stream.teach([image], [None])
    assert stream.predict(image, adapt=False, top_k=4) == [before]
    stream.teach(image, vit.labels.index(label))
    assert (stream.predict(image)[0].label, stream.stats.teaching.labels) == (label, 1)


def test_teaching_holds_through_steps_a_fall_back_and_a_new_method(resnet, vit):
    for model in (resnet, vit):
        stream, plain = Stream(model, guard=model is resnet), Stream(model, guard=model is resnet)
        labels = [name for name in model.labels for _ in range(5)]
        stream.teach([image for colour in COLOURS for image in tinted(colour, 5)], labels)
        new = [image for start in range(10, 14) for c in COLOURS for image in tinted(c, 1, start)]
        for each in (stream, plain, stream, plain):
            each.predict(new)
        assert stream.stats.step == 2
        assert labels_of(stream, new) == model.labels * 4 != labels_of(plain, new)
    stream.change(guard=True)
    stream.state = replace(stream.state, guard=replace(stream.state.guard, doubtful=True))
    assert labels_of(stream, new) == model.labels * 4
    stream.change(method="tent")
    assert stream.stats.teaching.labels == 20
    stream.reset()
    assert stream.stats.teaching.labels == 0


def test_a_new_class_is_in_the_snapshot_goes_to_a_sibling_and_leaves_with_its_labels(vit, tmp_path):
    stream, violet, others = Stream(vit, budget=0), tinted("violet", 8, 50), tinted("green", 8)
    stream.predict([*others, *tinted("red", 8), *tinted("blue", 8)])
    before = labels_of(stream, [*violet[5:], *others])
    with pytest.raises(M2AError, match="match none"):
        stream.teach(violet[0], "wrasse")
    stream.add_class("Wrasse")
    stream.teach(violet[:5], ["wrasse"] * 5)
    after = stream.predict([*violet[5:], *others], adapt=False, top_k=9)
    assert [each.label for each in after] == ["Wrasse"] * 3 + before[3:]
    assert (after[0].index, sum(each.confidence for each in after[0].top)) == (4, pytest.approx(1))

    stream.save(tmp_path / "s")
    (restored := Stream(vit)).restore(tmp_path / "s")
    assert restored.predict([*violet[5:], *others], adapt=False, top_k=9) == after
    sibling = Stream(vit, own_classes=["empty water"])
    sibling.teach(scene(7), "empty water")
    sibling.state = with_weights_of(vit, sibling.state, stream.state)
    assert labels_of(sibling, [violet[0], scene(7)]) == ["Wrasse", "empty water"]
    sibling.change(own_classes=["wrasse"])
    assert (labels_of(sibling, violet[0]), sibling.stats.teaching.labels) == (["wrasse"], 5)
    stream.teach(violet[0], "cod")
    sibling.state = with_weights_of(vit, sibling.state, stream.state)
    assert sorted(sibling.state.memory.examples.truths[:, 0]) == [LABELS.index("cod"), 4, 4, 4, 4]


@pytest.mark.parametrize("name", ["", " ", "COD", "tench", "0", "a\nb", "x" * 81])
def test_a_class_needs_a_name_of_its_own(vit, name):
    with pytest.raises(M2AError, match=r"class's name|already"):
        Stream(vit).add_class(name)


def test_wrong_arguments_teach_nothing(vit, squares):
    stream = Stream(vit)
    for labels in (
        ["cod"],
        ["cod", "whale"],
        ["cod", 1.5],
        ["cod", -1],
        ["cod", ["cod", "eel"]],
        None,
    ):
        with pytest.raises(M2AError):
            stream.teach(scenes(2), labels)
    assert stream.stats.teaching.labels == 0
    with pytest.raises(M2AError, match="needs a classifier"):
        Stream(load_model(squares)).teach(scene(0), "red")


@pytest.mark.parametrize(("column", "value"), [("truths", 4), ("classes", -1), ("scores", 2)])
def test_a_snapshot_with_impossible_labels_is_refused(vit, column, value):
    (stream := Stream(vit)).teach(scene(0), "cod")
    getattr(stream.state.memory.examples, column)[0, 0] = value
    with pytest.raises(SnapshotError, match="impossible"):
        read_snapshot(vit, write_snapshot(vit, stream.state))


@pytest.mark.parametrize(("ending", "features"), [(HEAD, 3), (NO_HEAD, 0)])
def test_an_onnx_file_is_taught_by_its_features_or_else_its_scores(tmp_path, ending, features):
    onnx.save(onnx.parser.parse_model(GRAPH % ending), tmp_path / "m.onnx")
    model = load_model(
        tmp_path / "m.onnx",
        labels=["a", "b"],
        task="classification",
        mean=(0.5,) * 3,
        std=(0.5,) * 3,
    )
    # With a head, the scores can't tell these two colours apart.
    first, second = ("green", "blue") if features else ("red", "green")
    stream, new = Stream(model), [*tinted(first, 3, 9), *tinted(second, 3, 9)]
    assert (model.feature_count, labels_of(stream, new)[0] == "b") == (features, bool(features))
    stream.teach([*tinted(first, 4), *tinted(second, 4)], np.repeat([1, 0], 4))
    assert labels_of(stream, new) == list("bbbaaa")


def test_tags_are_taught_too(tmp_path):
    replace(tiny_checkpoint("vit"), task="multi-label").save(tmp_path)
    stream = Stream(load_model(tmp_path), own_classes=["murky"])
    stream.teach([*tinted("red", 4), *tinted("blue", 4)], [["cod", "murky"]] * 4 + [[]] * 4)
    found = stream.predict([*tinted("red", 1, 9), *tinted("blue", 1, 9)])
    assert [sorted(each.tags) for each in found] == [["cod", "murky"], []]
