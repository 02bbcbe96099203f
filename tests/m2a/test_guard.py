from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from m2a import Settings, Stream, load_model
from m2a.guard import contrast, detect, prevent, recover
from m2a.guard.continuity import Continuity, in_context
from m2a.guard.state import Evidence, Guard
from m2a.state import adapted_weights
from tests.support.scenes import murky_scenes, scene, scenes

LABELS = list("abcdefghij")


def logits(classes, lead):
    noise = torch.randn(len(classes), len(LABELS), generator=torch.Generator().manual_seed(0))
    return 0.1 * noise + lead * torch.eye(len(LABELS))[classes]


def after(guard, adapted, frozen, batches=6, start=0):
    rollbacks = 0
    for batch in range(batches):
        guard = replace(guard, evidence=detect.weigh(guard.evidence, adapted, frozen))
        guard, roll_back = recover.judge(guard, start + 16 * batch, Settings(), LABELS)
        rollbacks += roll_back
    return guard, rollbacks


@pytest.fixture
def guard():
    return Guard(Evidence.none(len(LABELS)))


def test_a_camera_that_truly_sees_one_class_isnt_a_collapse(guard):
    guard, _ = after(guard, logits([3] * 16, 9), logits([3] * 13 + [1, 2, 4], 5), batches=100)
    assert guard.journal.events == ()


def test_a_confident_collapse_falls_back_rolls_back_and_resumes(guard):
    mixed = [n % 10 for n in range(16)]
    guard, rollbacks = after(guard, logits([3] * 16, 9), logits(mixed, 5), batches=23)
    assert (guard.doubtful, rollbacks) == (True, 1)
    assert guard.journal.events[0].reason.startswith("'d' has grown")

    torn = logits(mixed, 5) + logits([(n + 1) % 10 for n in mixed], 4)
    guard, _ = after(replace(guard, evidence=Evidence.none(10)), logits(mixed, 5), torn, start=400)
    assert [event.kind for event in guard.journal.events] == ["fell_back", "rolled_back", "resumed"]


def test_sharper_logits_alone_are_no_evidence(guard):
    frozen = torch.randn(16, 10, 4, 4)
    assert detect.weigh(guard.evidence, 5 * frozen, frozen).margin_won == pytest.approx(0, abs=1e-4)


def test_lost_margin_raises_doubt_however_good_the_past_was(guard):
    mixed = [n % 10 for n in range(16)]
    torn = logits(mixed, 5) + logits([(n + 1) % 10 for n in mixed], 4.9)
    guard, _ = after(guard, logits(mixed, 5), torn, batches=200)
    guard, _ = after(guard, torn, logits(mixed, 5), batches=2, start=3200)
    assert guard.doubtful


def test_one_lucky_batch_doesnt_bring_a_batch_norm_model_back(guard):
    mixed = [n % 10 for n in range(16)]
    sure, torn = logits(mixed, 5), logits(mixed, 5) + logits([(n + 1) % 10 for n in mixed], 4)
    assert detect.weigh(guard.evidence, sure, torn).margin_won == detect.MARGIN_LIMIT
    assert detect.weigh(guard.evidence, sure, torn, coupled=True).margin_won == 1


def test_a_batch_norm_model_is_watched_before_it_answers(resnet):
    stream, frozen = Stream(resnet), Stream(resnet, method="source")
    for start in range(0, 64, 16):
        assert stream.state.on_trial
        assert stream.predict(scenes(16, start)) == frozen.predict(scenes(16, start))
    assert (stream.state.on_trial, stream.state.step) == (False, 4)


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
    assert "learning is paused" in stream.figures.guard.explanation
    stream.predict(murky_scenes(8))
    assert stream.state.step == 2  # a murky scene is still a scene


def test_the_choice_keeps_the_mix_of_classes():
    answers = logits([0] * 8 + [1] * 4, 1) * torch.arange(2, 14)[:, None]
    assert prevent.surest_of_each_class(answers, 9) == [2, 3, 4, 5, 6, 7, 9, 10, 11]


def test_only_murky_frames_get_their_contrast_back():
    stripes = torch.tensor([-1, 1]).repeat(3, 8, 4)
    frames = torch.stack([100 + spread * stripes for spread in (0, 1, 8, 30)]).byte()
    expected = torch.stack([100 + spread * stripes for spread in (0, 16, 48, 30)])
    assert torch.equal(contrast.restored(frames), expected.byte())


def test_contrast_is_restored_while_a_stream_is_murky(vit):
    stream = Stream(vit, guard_without="hesitation")
    stream.predict(murky_scenes(8))
    assert "contrast is restored" in stream.figures.guard.explanation
    stream.predict(scenes(8))
    assert "contrast" not in stream.figures.guard.explanation


def errors_alone_and_in_context(classes, batch_size):
    noise = torch.randn(len(classes), 10, generator=torch.Generator().manual_seed(0))
    answers, seen, voted = noise + 2 * torch.eye(10)[classes], Continuity.none(10), []
    for batch in answers.split(batch_size):
        logits, seen = in_context(seen, batch)
        voted.append(logits)
    return [(each.argmax(1) != classes).sum().item() for each in (answers, torch.cat(voted))]


@pytest.mark.parametrize("batch_size", [1, 16])
def test_neighbours_vote_for_a_camera_and_not_for_unrelated_images(batch_size):
    classes = torch.randint(10, (600,), generator=torch.Generator().manual_seed(1))
    alone, in_company = errors_alone_and_in_context(classes[:30].repeat_interleave(20), batch_size)
    assert in_company < 0.8 * alone
    alone, in_company = errors_alone_and_in_context(classes, batch_size)
    assert in_company == alone


def test_a_wild_learning_rate_moves_no_further_than_the_usual_one(vit):
    usual, wild = Stream(vit, guard=False), Stream(vit, learning_rate=1.0)
    for stream in (usual, wild):
        stream.predict(scenes(16))
    assert wild.figures.distance == pytest.approx(usual.figures.distance, rel=0.05)


def test_a_segmenter_is_guarded_too(tiny):
    stream = Stream(load_model(tiny["segmenter"]))
    weights = stream.state.tensors["weights"]
    wrecked = weights + 3 * torch.randn(len(weights), generator=torch.Generator().manual_seed(0))
    stream.state = replace(stream.state, tensors=stream.state.tensors | {"weights": wrecked})
    for step in range(4):
        stream.predict(scenes(16, 16 * step))
    assert stream.figures.guard.verdict == "doubtful"


@pytest.mark.parametrize(("settings", "own_share"), [({}, 1 / 3), ({"guard": False}, 1)])
def test_batch_norm_blends_16_frames_with_32_of_the_source(resnet, settings, own_share):
    images = torch.randn(16, 3, 64, 64, generator=torch.Generator().manual_seed(0)) + 2
    weights = adapted_weights(Stream(resnet, **settings).state, len(images))
    logits, statistics = resnet.measure(images, weights)
    own_means = resnet.network.conv1(images).mean((0, 2, 3))
    expected = resnet.source.statistics[: len(own_means)].lerp(own_means, own_share)
    assert torch.allclose(statistics[: len(own_means)], expected, atol=1e-4)
    if own_share < 1:
        assert torch.allclose(logits, resnet(images, replace(weights, statistics=statistics)))
