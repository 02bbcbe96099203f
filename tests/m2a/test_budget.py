import pytest
from hypothesis import given
from hypothesis import strategies as st

import m2a.passes
from m2a import Stream
from tests.support.scenes import scenes


@given(budget=st.floats(0, 0.99), batch=st.integers(1, 16), guard=st.booleans())
def test_learning_spends_its_budget_and_no_more(vit, budget, batch, guard):
    spent, run = [], m2a.passes.run

    def counting(model, passes):
        spent.extend(job.rows * (2 if job.loss else 1) for job in passes)
        return run(model, passes)

    stream, frames = Stream(vit, budget=budget, guard=guard), 6 * batch
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(m2a.passes, "run", counting)
        for start in range(0, frames, batch):
            stream.predict(scenes(batch, start))
    allowed = budget * 6 * frames  # three views, forward and backward
    assert sum(spent) - frames <= allowed + 1e-9
    assert stream.state.step > 0 or allowed < 8
    figures = stream.figures
    assert figures.unlearned_frames + figures.waiting_frames + stream.state.learned_frames == frames
