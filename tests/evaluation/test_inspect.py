import math

import pytest
import torch
from PIL import Image

from evaluation.inspect.masking import RINGS, radial, removed, spectrum
from m2a import Settings, Stream, load_model
from m2a.masks import Masker
from tests.support.processes import python
from tests.support.scenes import scenes, write_class_folders, write_masked_frames


@pytest.mark.parametrize(("kind", "figures"), [("vit", 7), ("resnet", 7), ("segmenter", 4)])
def test_every_figure_is_drawn(tiny, tmp_path, kind, figures):
    data, stream = tmp_path / "data", Stream(load_model(tiny[kind]))
    write_masked_frames(data) if kind == "segmenter" else write_class_folders(
        data, ["cod", "tench"]
    )
    stream.predict(scenes(8))
    stream.save(tmp_path / "snapshot")
    done = python(
        *("evaluation.inspect", "--model", tiny[kind], "--snapshot", tmp_path / "snapshot"),
        *("--data", data, "--corruptions", "contrast,Pixelate", "--out", tmp_path),
    )
    assert done.returncode == 0, done.stderr
    assert [Image.open(path).entropy() > 1 for path in tmp_path.glob("*.png")] == [True] * figures


def test_a_fine_wave_is_in_the_high_band_and_only_its_masks_remove_it():
    wave = torch.cos(2 * math.pi * 28 / 64 * torch.arange(64)).expand(300, 1, 64, 64)
    assert radial(spectrum(wave)).argmax() == int(28 / math.hypot(32, 32) * RINGS)
    shares = {
        family: removed(
            Masker(Settings(family=family), torch.Generator().manual_seed(0)), wave, 0.2
        )
        for family in ("patch", "low-freq", "high-freq")
    }
    assert shares == pytest.approx({"patch": 0.2, "low-freq": 0, "high-freq": 0.2}, abs=0.05)
