from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from m2a import Stream, load_model
from m2a.errors import NewerSnapshotError, SettingsError, SnapshotError, WrongModelError
from m2a.state.snapshot import read_snapshot, write_snapshot
from tests.support.damage import rewritten
from tests.support.scenes import scenes

batch_sizes = st.lists(st.integers(1, 7), min_size=2, max_size=5)


@pytest.fixture(scope="module", params=["vit", "resnet"])
def model(request):
    return request.getfixturevalue(request.param)


def feed(stream, sizes, start=0):
    return [stream.predict(scenes(size, start + 10 * place)) for place, size in enumerate(sizes)]


def test_interleaved_streams_answer_as_each_does_alone(model):
    alone = [feed(Stream(model, seed=n), [4, 2, 5, 1], 100 * n) for n in (1, 2)]
    streams = [Stream(model, seed=n) for n in (1, 2)]
    for place, size in enumerate([4, 2, 5, 1]):
        for n, stream in enumerate(streams):
            assert stream.predict(scenes(size, 100 * (n + 1) + 10 * place)) == alone[n][place]
    assert feed(Stream(model, seed=1), [4, 2, 5, 1], 100) == alone[0]  # the model wasn't written


@given(sizes=batch_sizes, guard=st.booleans(), budget=st.sampled_from([1, 0.2]))
def test_snapshot_restore_and_continue_equals_never_stopping(model, sizes, guard, budget):
    first, second = Stream(model, guard=guard, budget=budget), Stream(model, family="pixel")
    feed(first, sizes)
    second.state = read_snapshot(model, write_snapshot(model, first.state))
    assert feed(second, [3, 1], 500) == feed(first, [3, 1], 500)
    assert second.stats == first.stats


def test_reset_equals_new(model):
    stream = Stream(model, seed=3)
    as_new = feed(stream, [4, 3, 2, 1])
    stream.reset()
    assert feed(stream, [4, 3, 2, 1]) == as_new


def test_single_frames_gather_until_min_batch(vit):
    stream, steps = Stream(vit), []
    for frame in scenes(9):
        stream.predict([frame])
        steps.append(stream.state.step)
    assert steps == [0, 0, 0, 1, 1, 1, 1, 2, 2]


def test_small_batches_use_the_streams_own_running_statistics(resnet):
    stream, frames = Stream(resnet, guard=False, learning_rate=0.0), scenes(4)
    frozen = Stream(resnet, method="source").predict(frames[:1])
    assert stream.predict(frames[:1], adapt=False) == frozen
    assert stream.predict(frames)[0].confidence != pytest.approx(frozen[0].confidence)
    alone, paired = (stream.predict(frames[:n], adapt=False)[0].confidence for n in (1, 2))
    assert alone == pytest.approx(paired, abs=1e-6) != frozen[0].confidence


def test_an_update_that_isnt_finite_is_never_installed(vit):
    stream = Stream(vit, guard=False)
    overflowing = stream.state.tensors | {"weights": 1e38 * stream.state.tensors["weights"]}
    stream.state = replace(stream.state, tensors=overflowing)
    assert stream.predict(scenes(4)) == Stream(vit, method="source").predict(scenes(4))
    assert (stream.state.step, stream.state.rejected_updates) == (0, 1)
    assert stream.state.tensors is overflowing


def test_a_new_family_keeps_what_was_learned_and_a_new_method_doesnt(vit):
    stream = Stream(vit)
    stream.predict(scenes(4))
    stream.change(family="pixel")
    assert stream.stats.distance > 0
    stream.change(method="source")
    assert (stream.stats.distance, stream.state.settings.family) == (0, "pixel")


@pytest.mark.parametrize(
    "settings",
    [
        {"colour": 1},
        {"views": 0},
        {"views": True},
        {"budget": "lots"},
        {"budget": 1.5},
        {"learning_rate": float("nan")},
        {"mask_step": 0.5},
        {"views": "3"},
        {"budget": True},
        {"guard": 1},
        {"method": ["tent"]},
        {"frame_filter": False},
        {"sar_radius": -1},
    ],
)
def test_wrong_settings_are_named(vit, settings):
    with pytest.raises(SettingsError, match=next(iter(settings))):
        Stream(vit, **settings)


def altered(vit, change, *, with_checksum=True):
    stream = Stream(vit)
    feed(stream, [4, 1])
    return rewritten(write_snapshot(vit, stream.state), change, with_checksum=with_checksum)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, s, m: t["tensors.weights"].fill_(torch.nan), "finite"),
        (lambda t, s, m: t["tensors.variance"].fill_(-1), "negative"),
        (lambda t, s, m: t.update({"tensors.weights": torch.ones(3)}), "must be"),
        (lambda t, s, m: t.update({"pending.logits": torch.ones(9, 4)}), "must be"),
        (lambda t, s, m: t.pop("tensors.momentum"), "momentum"),
        (lambda t, s, m: s["settings"].update(views=99), "views"),
        (lambda t, s, m: s.update(step=-1), "step"),
        (lambda t, s, m: s.update(step="many"), "step"),
        (lambda t, s, m: s["monitor"].update(recent=[1.0]), "damaged"),
        (lambda t, s, m: s["monitor"].update(agreement=float("inf")), "agreement"),
        (lambda t, s, m: s["groups"].update(early_norms=[3]), "group early_norms"),
        (lambda t, s, m: s.update(stop=s.pop("step")), "it holds 'stop'"),
        (lambda t, s, m: s.update({"x" * 9999: dict.fromkeys(range(9999))}), "200 characters"),
        (lambda t, s, m: m.update(version="0"), "isn't a whole m2a snapshot"),
        (lambda t, s, m: m.update(format="pt"), "isn't a whole m2a snapshot"),
    ],
)
def test_a_snapshot_is_checked_like_any_input(vit, change, message):
    with pytest.raises(SnapshotError, match=message):
        read_snapshot(vit, altered(vit, change))


def test_snapshots_of_other_weights_or_a_later_format_are_told_apart(vit, tiny):
    with pytest.raises(WrongModelError):
        read_snapshot(load_model(tiny["retrained"]), write_snapshot(vit, Stream(vit).state))
    with pytest.raises(NewerSnapshotError):
        read_snapshot(vit, altered(vit, lambda t, s, m: m.update(version="9")))


def test_a_snapshot_from_before_a_field_a_stage_or_a_setting_was_added_opens(vit):
    def as_before(tensors, state, metadata):
        del (
            state["rejected_updates"],
            state["guard"]["trying_since"],
            state["stages"]["frame_filter"],
        )
        del tensors["stages.frame_filter.last_thumbnail"]

    earlier, whole = Stream(vit), Stream(vit)
    earlier.state = read_snapshot(vit, altered(vit, as_before))
    feed(whole, [4, 1])
    assert feed(earlier, [3, 5], 500) == feed(whole, [3, 5], 500)
    assert earlier.stats == whole.stats


@pytest.mark.parametrize(
    "addition",
    [
        lambda t, s, m: s["guard"].update(patience=3),
        lambda t, s, m: t.update({"stages.dehazing.gains": torch.ones(3)}),
        lambda t, s, m: s["settings"].update(shutter=None),
        lambda t, s, m: s["settings"].update(method="next-years"),
        lambda t, s, m: s["settings"].update(enhance="dehaze"),
    ],
)
def test_what_a_later_release_adds_is_told_from_the_same_change_by_damage(vit, addition):
    with pytest.raises(NewerSnapshotError, match="upgrade"):
        read_snapshot(vit, altered(vit, addition))
    with pytest.raises(SnapshotError, match="damaged") as damage:
        read_snapshot(vit, altered(vit, addition, with_checksum=False))
    assert damage.type is SnapshotError


@given(share=st.floats(0, 0.999))
def test_a_truncated_snapshot_is_refused(vit, share):
    whole = write_snapshot(vit, Stream(vit).state)
    with pytest.raises(SnapshotError):
        read_snapshot(vit, whole[: int(share * len(whole))])


def test_a_snapshot_can_leave_out_the_footage(vit):
    stream = Stream(vit)
    stream.predict(scenes(3))
    assert len(read_snapshot(vit, write_snapshot(vit, stream.state, frames=False)).pending) == 0
