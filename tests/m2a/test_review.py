import random
from dataclasses import replace
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.reviews import Outcome, check
from m2a import Stream
from m2a.errors import DataError
from m2a.review import sample as sampling
from m2a.review.accuracy import measure
from m2a.review.labels import with_feedback
from m2a.review.questions import HowMany, WhichClass, WhichMask, WhichTags
from m2a.review.sample import DAY, ReviewFrame, Room, Sample, Seen


def frame(model, /, number, key=0.5, served="cod", frozen="cod", **fields):
    usual = {"time": number, "model": model.fingerprint, "served_by": "adapted"}
    usual |= {"served": served, "frozen": frozen, "disputed": served != frozen}
    return ReviewFrame(id=str(number), key=key, **usual | fields)


def offered(frames, room, sample=None):
    sample = sample or Sample()
    for each in frames:
        sample = sample.offer(each, 1, room)
    return sample


@given(
    st.lists(st.tuples(st.floats(0, 1), st.booleans(), st.integers(1, 40)), max_size=60),
    st.integers(0, 12),
    st.integers(1, 400),
)
def test_a_sample_stays_in_its_room_and_holds_the_lowest_keys(vit, drawn, count, most_bytes):
    frames = [
        frame(vit, number, key, frozen="eel" if disputed else "cod", bytes=size)
        for number, (key, disputed, size) in enumerate(drawn)
    ]
    tight = offered(frames, Room(count, most_bytes))
    assert len(tight.frames) <= count
    assert sum(each.bytes for each in tight.frames) <= most_bytes

    kept = offered(frames, Room(count)).frames
    by_chance = sorted(each.key for each in kept if each.sample == "random")
    disputed = sorted(each.key for each in kept if each.disputed)
    assert len(kept) == min(count, len(frames))
    assert len(by_chance) >= len(kept) / 2
    assert by_chance == sorted(each.key for each in frames)[: len(by_chance)]
    assert disputed == sorted(each.key for each in frames if each.disputed)[: len(disputed)]


def test_a_label_outlasts_its_frames_day_and_model_and_other_frames_do_not(vit):
    sample = offered([frame(vit, 0, 0.1, label="eel"), frame(vit, 1, 0.2)], Room(2))
    for later in (frame(vit, DAY + 2, 0.9), frame(vit, 2, 0.9, model="other")):
        after = sample.offer(later, 1, Room(2))
        assert [(each.id, each.displaced) for each in after.frames] == [
            ("0", True),
            (later.id, False),
        ]


def test_labelled_frames_never_give_way_for_room(vit):
    def kept(labelled):
        frames = [
            frame(vit, n, n / 10, bytes=10, label="cod" if n < labelled else None) for n in range(7)
        ]
        return [each.id for each in offered(frames, Room(100, 60)).frames]

    assert kept(labelled=4) == list("012345")
    assert kept(labelled=7) == list("0123456")


def test_labelling_every_frame_gives_the_exact_figures(vit):
    answers = [("cod", "cod")] * 28 + [("eel", "eel")] * 4 + [("cod", "eel")] * 6
    answers += [("eel", "cod")] * 2
    random.Random(0).shuffle(answers)
    frames = [frame(vit, n, 0.5, *pair, label="cod") for n, pair in enumerate(answers)]
    found = measure(WhichClass(vit, vit.labels), offered(frames, Room(100)).frames)
    assert (found.labelled, found.better) == (40, "undecided")
    assert [found.served, found.frozen, found.difference] == pytest.approx([0.85, 0.75, 0.1])


def test_without_disputes_the_interval_is_wilsons(vit):
    frames = [frame(vit, n, label="cod" if n < 81 else "eel") for n in range(263)]
    found = measure(WhichClass(vit, vit.labels), offered(frames, Room(1000)).frames)
    assert found.served_interval == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998
    assert found.difference_interval == pytest.approx((-3 / 263, 3 / 263))


def test_disputed_frames_alone_tell_the_difference_and_no_accuracy(vit):
    frames = [
        frame(vit, n, frozen="eel", label="cod") if n % 4 == 0 else frame(vit, n) for n in range(81)
    ]
    found = measure(WhichClass(vit, vit.labels), offered(frames, Room(100)).frames)
    assert (found.served, found.frozen_interval, found.better) == (None, None, "served")
    assert found.difference == pytest.approx(21 / 81)


def changing_stream(length):
    """Clear at first. Then the frozen model errs on many frames, and the served one on fewer."""
    chance = random.Random(1)
    for place in range(length):
        murky, luck = place > 0.7 * length, chance.random()
        frozen_right = luck > (0.45 if murky else 0.1)
        served_right = luck > (0.2 if murky else 0.1) and luck < 0.99
        yield Outcome(*("cod" if right else "eel" for right in (served_right, frozen_right)), "cod")


def test_intervals_hold_the_truth_when_most_frames_are_passed_over(vit, monkeypatch):
    monkeypatch.setattr(sampling, "SCREENED_FOR_EACH_KEPT", 5)
    *_, served, frozen, difference, _, _, width, random_alone = check(
        vit, list(changing_stream(2000)), labels=40, reviews=60
    )
    assert min(served, frozen, difference) >= 0.9
    assert width < 0.8 * random_alone


def test_an_hour_with_many_labels_weighs_no_more_than_the_others(vit):
    frames = [frame(vit, n, label="cod" if n < 100 else "eel") for n in range(1000)]
    labelled = [f for f in offered(frames, Room(1000)).frames if f.time < 100 or f.time % 30 == 9]
    assert fmean(each.label == "cod" for each in labelled) > 0.7
    assert measure(WhichClass(vit, vit.labels), labelled).served == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("early", "late"), [(100, 3), (12, 6), (100, 10), (4, 60)])
def test_labels_from_two_sittings_give_an_interval_that_holds(vit, early, late):
    chance, held = random.Random(0), 0
    frames = [
        frame(vit, n, seen=Seen(n + 1), label="cod" if chance.random() < share else "eel")
        for n, share in enumerate([0.95] * 100 + [0.4] * 1900)
    ]
    for _ in range(100):
        chosen = chance.sample(frames[:100], early) + chance.sample(frames[100:], late)
        chosen.sort(key=lambda each: each.time)
        low, high = measure(WhichClass(vit, vit.labels), chosen).served_interval
        held += (
            low <= fmean(f.label == "cod" for f in frames[chosen[0].time : chosen[-1].time]) <= high
        )
    assert held >= 90


def test_counts_are_right_only_if_all_are_and_their_error_is_in_objects(vit):
    question, truth = HowMany(vit, vit.labels), {"cod": 2, "eel": 1}
    frames = [
        frame(vit, 0, 0.5, truth, {"cod": 5}, label=truth),
        frame(vit, 1, 0.5, {"cod": 1}, {"cod": 1}, label={}),
    ]
    found = measure(question, offered(frames, Room(9)).frames)
    assert (found.served, found.served_count_error, found.frozen_count_error) == (0.5, 0.5, 2.5)
    assert question.check({"COD": 2, "sea bass": 0}) == {"cod": 2}
    for wrong in ("cod", {"cod": -1}, {"whale": 1}, {"cod": 1, "Cod": 2}):
        with pytest.raises(DataError):
            question.check(wrong)


def test_ranked_masks_give_a_difference_and_no_accuracy(vit):
    labels = ["served"] * 15 + ["frozen"] + ["same"] * 4
    frames = [frame(vit, n, disputed=True, label=label) for n, label in enumerate(labels)]
    found = measure(WhichMask(vit, vit.labels), offered(frames, Room(99)).frames)
    assert (found.served, found.better) == (None, "served")
    assert found.difference == pytest.approx(0.7)


def test_tags_tell_the_guard_which_answer_was_nearer(vit):
    state, answers = Stream(vit).state, (["cod", "eel"], ["eel"])
    for number, label in enumerate([["eel"], [], "eel", ["eel", "cod"]]):
        labelled = frame(vit, number, guard_answers=answers, label=label)
        state = with_feedback(WhichTags(vit, vit.labels), state, Sample(), labelled)
    assert (state.guard.feedback.adapted_only, state.guard.feedback.frozen_only) == (1, 3)


def test_labels_turn_the_guard_until_they_are_taken_back_and_only_for_todays_weights(vit):
    question, state = WhichClass(vit, vit.labels), Stream(vit).state
    frames = [frame(vit, n, guard_answers=("eel", "cod"), label="cod") for n in range(3)]
    for each in frames:
        assert with_feedback(question, state, Sample(weights_since=9), each) is state
        assert not state.guard.doubtful
        state = with_feedback(question, state, Sample(), each)
    assert (state.guard.doubtful, state.guard.feedback.overrules) == (True, True)
    state = with_feedback(question, state, Sample(), replace(frames[0], label=None))
    assert (state.guard.feedback.frozen_only, state.guard.feedback.overrules) == (2, False)
