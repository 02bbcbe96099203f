"""A step stays on its device. The simulated one shows that on a machine without a GPU."""

from contextlib import nullcontext

import pytest
import torch

from m2a import Stream, load_model
from m2a.adapt import METHODS
from m2a.adapt.masks import FAMILIES
from m2a.models.backends.pytorch import TorchBackend
from m2a.models.passes import usual_size
from tests.support.devices import SIMULATED, SimulatedDevice
from tests.support.scenes import murky_scenes, scenes


@pytest.fixture
def simulated(device):
    if device == SIMULATED:
        pytest.skip("these tests start a simulation of their own")
    with SimulatedDevice() as simulation:
        yield simulation


def test_the_simulated_device_keeps_a_gpus_rules(simulated):
    values = torch.ones(3, device=SIMULATED)
    with pytest.raises(RuntimeError, match="both the host and the device"):
        values + torch.ones(3)
    with pytest.raises(TypeError, match="on the host"):
        (2 * values)[1:].numpy()
    assert (values.sum().item(), bool(values[0]), values.cpu().tolist()) == (3, True, [1, 1, 1])
    assert simulated.reads == ["item", "__bool__", "cpu"]


@pytest.mark.parametrize("kind", ["vit", "resnet", "segmenter"])
@pytest.mark.parametrize("images", [scenes, murky_scenes])
@pytest.mark.parametrize("frames", [4, 61])
def test_a_default_step_reads_from_the_device_three_times(tiny, simulated, kind, images, frames):
    """For the answer, for the other model's logits, and for the step's own figures."""
    stream = Stream(load_model(tiny[kind], device=SIMULATED, precision="fp32"), budget=1)
    for step in range(2):
        simulated.reads.clear()
        stream.predict(images(frames, start=step * frames))
        assert simulated.reads == ["cpu", "cpu", "tolist"]
        assert stream.state.step == step + 1
    assert stream.state.equaliser.has_repair == (images is murky_scenes)  # so it is probed


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        *(("vit", {"method": method}) for method in METHODS if method not in ("dpcore", "tca")),
        ("vit", {"method": "dpcore", "dpcore_new_steps": 2}),
        ("clip", {"method": "tca"}),
        *(("resnet", {"family": family}) for family in FAMILIES),
        ("vit", {"budget": 0.5}),
        ("segmenter", {}),
        ("detector", {}),
    ],
    ids=str,
)
def test_a_stream_learns_the_same_on_another_device_and_its_snapshot_opens_there(
    tiny, clip_folder, device, tmp_path, kind, settings
):
    folder, labels = (clip_folder, ["cod", "eel"]) if kind == "clip" else (tiny[kind], None)
    learned = []
    other = (nullcontext(), device) if device != "cpu" else (SimulatedDevice(), SIMULATED)
    for simulation, name in ((nullcontext(), "cpu"), other):
        with simulation:
            model = load_model(folder, labels=labels, device=name, precision="fp32")
            stream = Stream(model, **settings)
            if learned:
                stream.restore(tmp_path / "saved")
            else:
                stream.predict(scenes(4))
                stream.save(tmp_path / "saved")
            stream.predict(scenes(4, start=4))
            stream.save(tmp_path / "later")
            learned.append((stream.stats.step, stream.state.tensors["weights"].cpu()))
    assert learned[0][0] == learned[1][0]
    assert torch.allclose(learned[0][1], learned[1][1], atol=2e-4)


def test_passes_have_few_sizes_whatever_the_batch(vit, monkeypatch):
    sizes, run = set(), TorchBackend.run

    def noting(backend, passes):
        sizes.update(len(view) for job in passes for view in job.views)
        return run(backend, passes)

    monkeypatch.setattr(TorchBackend, "run", noting)
    monkeypatch.setattr(vit, "pass_rows", 24)
    stream = Stream(vit, budget=1)
    for frames in (5, 7, 11, 13, 17, 23, 31):
        stream.predict(scenes(frames, start=frames))
    assert sizes == {1, 2, 3, 4, 6, 8, 12, 16, 24} == set(map(usual_size, range(1, 25)))
