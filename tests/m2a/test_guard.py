from dataclasses import replace

import pytest
import torch

from m2a import Settings, Stream, load_model
from m2a.guard import policy, signals
from m2a.state.guard import Evidence, GuardState
from m2a.tasks import TASKS
from tests.support.scenes import scenes

LABELS = list("abcdefghij")


def logits(classes, lead):
    noise = torch.randn(len(classes), len(LABELS), generator=torch.Generator().manual_seed(0))
    return 0.1 * noise + lead * torch.eye(len(LABELS))[classes]


def weigh(evidence, adapted, frozen, **options):
    return signals.update_evidence(evidence, TASKS["classification"], adapted, frozen, **options)


def after(guard, adapted, frozen, batches=6, start=0):
    rollbacks = 0
    for batch in range(batches):
        guard = replace(guard, evidence=weigh(guard.evidence, adapted, frozen))
        guard, roll_back = policy.decide(guard, start + 16 * batch, Settings(), LABELS, False)
        rollbacks += roll_back
    return guard, rollbacks


@pytest.fixture
def guard():
    return GuardState(Evidence.empty(len(LABELS)))


def test_a_camera_that_truly_sees_one_class_isnt_a_collapse(guard):
    guard, _ = after(guard, logits([3] * 16, 9), logits([3] * 13 + [1, 2, 4], 5), batches=100)
    assert guard.journal.events == ()


def test_nor_is_it_when_the_frozen_model_is_unsure_of_that_class(guard):
    frozen = (
        logits([3] * 16, 3)
        + logits([3] * 12 + [1, 2, 4, 5], 1.5) * (torch.arange(16) > 11)[:, None] * 2.3
    )
    guard, _ = after(guard, frozen, frozen, batches=8)
    guard, _ = after(guard, logits([3] * 16, 9), frozen, batches=100, start=128)
    assert guard.journal.events == ()
    assert signals.class_collapse(replace(guard.evidence, likeliest_shares=torch.zeros(10)))[0] > 1


def test_a_confident_collapse_falls_back_rolls_back_and_resumes(guard):
    mixed = [n % 10 for n in range(16)]
    guard, rollbacks = after(guard, logits([3] * 16, 9), logits(mixed, 5), batches=23)
    assert (guard.doubtful, rollbacks) == (True, 1)
    assert guard.journal.events[0].reason.startswith("'d' has grown")

    torn = logits(mixed, 5) + logits([(n + 1) % 10 for n in mixed], 4)
    guard, _ = after(replace(guard, evidence=Evidence.empty(10)), logits(mixed, 5), torn, start=400)
    assert [event.kind for event in guard.journal.events] == ["fell_back", "rolled_back", "resumed"]


def test_sharper_logits_alone_are_no_evidence(guard):
    frozen = torch.randn(256, 10)
    assert weigh(guard.evidence, 5 * frozen, frozen).margin_won == pytest.approx(0, abs=1e-4)


def test_lost_margin_raises_doubt_however_good_the_past_was(guard):
    mixed = [n % 10 for n in range(16)]
    torn = logits(mixed, 5) + logits([(n + 1) % 10 for n in mixed], 4.9)
    guard, _ = after(guard, logits(mixed, 5), torn, batches=200)
    guard, _ = after(guard, torn, logits(mixed, 5), batches=2, start=3200)
    assert guard.doubtful


def test_one_lucky_batch_doesnt_bring_a_batch_norm_model_back(guard):
    mixed = [n % 10 for n in range(16)]
    sure, torn = logits(mixed, 5), logits(mixed, 5) + logits([(n + 1) % 10 for n in mixed], 4)
    assert weigh(guard.evidence, sure, torn).margin_won == signals.MARGIN_LIMIT
    assert weigh(guard.evidence, sure, torn, batch_norm=True).margin_won == 1


def test_a_batch_norm_model_is_watched_before_it_answers(resnet):
    stream, frozen = Stream(resnet), Stream(resnet, method="source")
    for start in range(0, 64, 16):
        assert policy.on_trial(stream.state)
        assert stream.predict(scenes(16, start)) == frozen.predict(scenes(16, start))
    assert (policy.on_trial(stream.state), stream.state.step) == (False, 4)


def test_a_segmenter_is_guarded_too(tiny):
    stream = Stream(load_model(tiny["segmenter"]), budget=1)
    weights = stream.state.tensors["weights"]
    wrecked = weights + 3 * torch.randn(len(weights), generator=torch.Generator().manual_seed(0))
    stream.state = replace(stream.state, tensors=stream.state.tensors | {"weights": wrecked})
    for step in range(4):
        stream.predict(scenes(16, 16 * step))
    assert stream.stats.guard.verdict == "doubtful"
