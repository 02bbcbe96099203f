import pytest
from hypothesis import given
from hypothesis import strategies as st

from m2a import Stream, load_model
from m2a.models.backends.pytorch import TorchBackend
from m2a.watch.baseline import with_baseline
from tests.support.scenes import murky_scenes, scenes


@given(
    budget=st.floats(0, 0.99), batch=st.integers(1, 16), guard=st.booleans(), murky=st.booleans()
)
def test_learning_spends_its_budget_and_no_more(vit, budget, batch, guard, murky):
    spent, masked, run = [], [], TorchBackend.run

    def counting(backend, passes):
        spent.extend(job.rows * (2 if job.loss else 1) for job in passes)
        masked.extend(job.rows for job in passes if job.loss)
        return run(backend, passes)

    stream, frames = Stream(vit, budget=budget, guard=guard), 6 * batch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TorchBackend, "run", counting)
        for start in range(0, frames, batch):
            stream.predict((murky_scenes if murky else scenes)(batch, start))
    allowed = budget * 6 * frames  # three views, forward and backward
    paid = stream.stats.forward_passes + stream.stats.backward_passes
    assert paid <= allowed + 1e-9
    assert stream.state.step > 0 or allowed < 8
    # A cheap step takes the gradient of one view of each frame that it learns from.
    stats, pending = (
        stream.stats,
        2 if batch == 1 else 0,
    )  # six single frames are one batch of 4, and 2
    assert (stats.waiting_frames, stats.unlearned_frames) == (
        pending,
        frames - pending - sum(masked),
    )
    assert 0 <= sum(spent) - frames - paid <= frames // 32  # watching, whatever the budget


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_stream_that_never_learned_is_watched_for_nothing(kind, request, monkeypatch):
    model, rows, run = request.getfixturevalue(kind), [], TorchBackend.run
    streams = Stream(model, budget=0, enhance="none"), Stream(model, method="source")
    monkeypatch.setattr(
        TorchBackend, "run", lambda b, jobs: rows.append(jobs[0].rows) or run(b, jobs)
    )
    for stream in streams:
        for start in range(0, 64, 16):
            stream.predict(scenes(16, start))
        for start in range(0, 64, 16):
            stream.predict(murky_scenes(16, start))
    assert streams[0].stats.drift == pytest.approx(streams[1].stats.drift, abs=0.02)
    assert streams[0].stats.drift > 0.1
    assert sum(rows) == 2 * 128


def test_an_adapted_stream_is_still_watched_when_it_stops_learning(vit):
    stream = Stream(vit)
    for start in range(0, 64, 16):
        stream.predict(scenes(16, start))
    stream.change(budget=0)
    before = stream.state
    stream.predict(murky_scenes(128))
    assert (stream.state.step, stream.state.monitor.lit) == (before.step, before.monitor.lit + 4)
    assert stream.stats.drift > before.monitor.drift


@pytest.mark.filterwarnings("ignore:.*give .*--")
def test_a_model_that_does_not_learn_measures_no_drift_on_repaired_frames(data):
    stream = Stream(load_model(data / "awkward/models/external-a/model.onnx"), budget=0)
    stream.predict(murky_scenes(64))
    assert stream.state.equaliser.is_repairing
    assert (stream.state.monitor.compared, stream.state.monitor.lit) == (64, 2)


def test_a_baseline_at_a_low_budget_waits_for_enough_frames(vit):
    stream = Stream(vit, budget=0.01)
    for start in range(0, 64, 16):
        stream.predict(scenes(16, start))
    assert 0 < stream.state.monitor.lit < 64
    assert with_baseline(stream.state).monitor.drift is None
