import pytest
from hypothesis import given
from hypothesis import strategies as st

from m2a import Stream
from m2a.runtime import runner
from tests.support.scenes import murky_scenes, scenes


@given(
    budget=st.floats(0, 0.99), batch=st.integers(1, 16), guard=st.booleans(), murky=st.booleans()
)
def test_learning_spends_its_budget_and_no_more(vit, budget, batch, guard, murky):
    spent, masked, run = [], [], runner.run

    def counting(model, passes):
        spent.extend(job.rows * (2 if job.loss else 1) for job in passes)
        masked.extend(job.rows for job in passes if job.loss)
        return run(model, passes)

    stream, frames = Stream(vit, budget=budget, guard=guard), 6 * batch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "run", counting)
        for start in range(0, frames, batch):
            stream.predict((murky_scenes if murky else scenes)(batch, start))
    allowed = budget * 6 * frames  # three views, forward and backward
    assert sum(spent) - frames <= allowed + 1e-9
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
    assert stats.forward_passes + stats.backward_passes == sum(spent) - frames


def test_a_budget_of_a_quarter_learns_from_ten_frames_of_sixteen(vit):
    # A quarter of 6 passes for 16 frames is 24. Four fifths of that pay for 10 cheap steps of 2
    # passes, and the other 4 passes show frames to the frozen model.
    stream = Stream(vit, budget=0.25)
    stream.predict(scenes(16))
    stats = stream.stats
    assert (stats.unlearned_frames, stats.forward_passes, stats.backward_passes) == (6, 14, 10)
