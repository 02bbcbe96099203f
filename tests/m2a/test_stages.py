from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from m2a import Settings, Stream
from m2a.adapt.stages import STAGES
from m2a.adapt.stages.class_balance import ClassBalance
from m2a.adapt.stages.sample_selection import SampleSelection
from m2a.adapt.stages.temporal_smoothing import TemporalSmoothing
from m2a.models.backends.base import Output
from m2a.models.passes import run_sync
from m2a.pipeline import learn
from m2a.state.stream import adapted_weights, merge_learning
from m2a.tasks import TASKS
from tests.support.models import answered, logits_of
from tests.support.scenes import murky_scenes, scene, scenes

SWITCHES = {stage.name: ("on", "off") for stage in STAGES} | {"enhance": ("spectrum", "none")}


@pytest.mark.parametrize("name", SWITCHES)
def test_a_stage_follows_the_guard_unless_its_own_setting_says_otherwise(vit, name):
    def on(**settings):
        state = Stream(vit, **settings).state
        return {*state.stages.on, *["enhance"] * state.equaliser.is_on}

    yes, no = SWITCHES[name]
    assert on(**{name: no}) == SWITCHES.keys() - {name}
    assert on(guard=False, **{name: yes}) == {name}
    assert on(guard=False) == on(method="source", **{name: yes}) == set()


def test_the_equaliser_works_without_the_guard_and_without_learning(vit):
    stream, frames = Stream(vit, guard=False, budget=0, enhance="spectrum"), murky_scenes(4)
    frozen, answers = Stream(vit, method="source"), stream.predict(frames)
    pixels = torch.stack([vit.preprocessing.frame(frame) for frame in frames])
    assert answers == frozen.predict(stream.state.equaliser.apply(pixels)) != frozen.predict(frames)


def test_learning_in_spare_time_keeps_what_answering_changed_meanwhile(vit):
    before = answered(vit, Stream(vit, budget="auto").state, murky_scenes(4))
    learned, current = run_sync(vit, learn(vit, before)), answered(vit, before, [scene(9)])
    merged = merge_learning(before, learned, current)
    assert (merged.step, merged.answers.frames, len(merged.pending)) == (1, 5, 1)
    assert merged.stages.by_name["frame_filter"].last_thumbnail.any()
    assert merged.stages.by_name["temporal_smoothing"].frames == 5


def night_with_a_clock(number):
    frame = Image.new("RGB", (320, 240))
    ImageDraw.Draw(frame).text((4, 4), f"03:{number:02d}")
    return frame


@pytest.mark.parametrize(
    "frame",
    [
        night_with_a_clock,
        lambda n: Image.fromarray(np.random.default_rng(n).integers(0, 80, (32, 32, 3), np.uint8)),
        lambda n: scene(3),
    ],
    ids=["black", "noise", "stuck"],
)
def test_useless_frames_are_answered_and_not_learned_from(vit, frame):
    stream = Stream(vit)
    stream.predict(scenes(4))
    assert len(stream.predict([frame(n) for n in range(32)])) == 32
    assert stream.state.step == 1
    assert "learning is paused" in stream.stats.guard.explanation
    stream.predict(murky_scenes(8))
    assert stream.state.step == 2  # a murky scene is still a scene


def test_selection_keeps_the_mix_of_classes():
    answers = torch.eye(10)[[0] * 8 + [1] * 4] * torch.arange(2, 14)[:, None]
    stage = SampleSelection(Settings(), TASKS["classification"])
    assert stage.select(answers, 9) == [2, 3, 4, 5, 6, 7, 9, 10, 11]


def answers_alone_and_smoothed(vit, classes, things, batch_size):
    """Frames of one thing have like features."""
    random, stage = torch.Generator().manual_seed(0), TemporalSmoothing.start(vit, Settings())
    count, voted = len(vit.labels), []
    logits = torch.randn(len(classes), count, generator=random) + 2 * torch.eye(count)[classes]
    looks, noise = torch.randn(2, len(classes), vit.feature_count, generator=random)
    for rows in torch.arange(len(classes)).split(batch_size):
        smoothed, stage = stage.smooth(Output(logits[rows], looks[things[rows]] + noise[rows] / 2))
        voted.append(smoothed)
    return [each.argmax(1) == classes for each in (logits, torch.cat(voted))]


@pytest.mark.parametrize("batch_size", [1, 16])
def test_one_things_frames_vote_and_a_lone_visitor_is_still_named(vit, batch_size):
    frames, count = torch.arange(900), len(vit.labels)
    is_visitor = frames % 10 == 5
    things = torch.where(is_visitor, frames, frames // 20 * 20)
    classes = (frames // 20 + is_visitor) % count
    alone, smoothed = answers_alone_and_smoothed(vit, classes, things, batch_size)
    assert (~smoothed[~is_visitor]).sum() < 0.7 * (~alone[~is_visitor]).sum()
    assert smoothed[is_visitor].sum() >= alone[is_visitor].sum() - 6


def test_unrelated_images_are_answered_alone(vit):
    classes = torch.randint(len(vit.labels), (600,), generator=torch.Generator().manual_seed(1))
    assert torch.equal(*answers_alone_and_smoothed(vit, classes, torch.arange(600), 16))


def balance_after(classes, frozen=None):
    fresh = ClassBalance(Settings(), TASKS["classification"], *torch.zeros(2, 10))
    answered = fresh.smooth(Output(9 * torch.eye(10)[classes]))[1]
    return answered.with_learning_of(fresh.compare(9 * torch.eye(10)[frozen or classes]))


def test_a_common_class_is_thinned_and_the_others_are_anchored():
    answers, weights = 9 * torch.eye(10)[[0] * 11 + [1, 2]], torch.ones(3)
    even = balance_after(list(range(10)) * 20)
    lopsided = balance_after(([0] * 8 + list(range(10))) * 10)
    assert lopsided.thin(answers) == [0, 2, 5, 8, 11, 12]
    assert lopsided.anchor(answers).nonzero().tolist() == [[11, 1], [12, 2]]
    assert lopsided.constrain(weights, weights, 0 * weights, 16).max() < 1
    assert (even.thin(answers), even.anchor(answers)) == (list(range(13)), None)
    assert even.constrain(weights, weights, 0 * weights, 16).min() == 1


def test_beside_one_class_alone_only_sure_visitors_are_anchored():
    """Or the frozen model's mistakes are learned, and the guard doubts a healthy stream."""
    alone = balance_after([0] * 160 + [1, 2] * 20)
    answers = torch.tensor([9] * 11 + [3, 9])[:, None] * torch.eye(10)[[0] * 11 + [1, 2]]
    assert alone.thin(answers) == list(range(13))
    assert alone.anchor(answers).nonzero().tolist() == [[12, 2]]
    taken_over = balance_after([0] * 160 + [1, 2] * 20, frozen=[0, 1, 2, 3] * 50)
    assert taken_over.anchor(answers).nonzero().tolist() == [[11, 1], [12, 2]]


def test_a_wild_learning_rate_moves_no_further_than_the_usual_one(vit):
    usual, wild = Stream(vit, guard=False), Stream(vit, learning_rate=1.0)
    for stream in (usual, wild):
        stream.predict(scenes(16))
    assert wild.stats.distance == pytest.approx(usual.stats.distance, rel=0.05)


@pytest.mark.parametrize(("settings", "own_share"), [({}, 1 / 3), ({"guard": False}, 1)])
def test_batch_norm_blends_16_frames_with_32_of_the_source(resnet, settings, own_share):
    images = torch.randn(16, 3, 64, 64, generator=torch.Generator().manual_seed(0)) + 2
    images = images.to(resnet.device)
    weights = adapted_weights(Stream(resnet, **settings).state, len(images))
    output, statistics = resnet.backend.forward(images, weights)
    own_means = resnet.backend.network.conv1(images).mean((0, 2, 3))
    expected = resnet.source_statistics[: len(own_means)].lerp(own_means, own_share)
    assert torch.allclose(statistics[: len(own_means)], expected, atol=1e-4)
    if own_share < 1:
        assert torch.allclose(
            output.logits, logits_of(resnet, images, replace(weights, statistics=statistics))
        )
