import math

import numpy as np
import pytest
import torch
from PIL import Image

from evaluation.corruptions import CLEAN
from evaluation.footage import Frame
from evaluation.inspect import answers
from evaluation.inspect.masking import RINGS, radial, removed_energy, spectrum
from evaluation.inspect.subject import Subject
from m2a import Settings, Stream, load_model
from m2a.adapt.masks import Masker
from m2a.media import encode_png
from tests.support.processes import forked
from tests.support.scenes import scene, scenes, write_class_folders, write_masked_frames

FOR_ALL = {"views", "spectra", "radial_spectra", "removed_shares"}
FOR_CLASSIFIERS = FOR_ALL | {"activation_maps", "features", "least_confident"}


@pytest.mark.parametrize(
    ("kind", "figures"),
    [("vit", FOR_CLASSIFIERS), ("resnet", FOR_CLASSIFIERS), ("segmenter", FOR_ALL)],
)
def test_every_figure_is_drawn(tiny, tmp_path, kind, figures):
    data, stream = tmp_path / "data", Stream(load_model(tiny[kind]))
    write_masked_frames(data) if kind == "segmenter" else write_class_folders(
        data, ["cod", "tench"]
    )
    stream.predict(scenes(8))
    stream.save(tmp_path / "snapshot")
    done = forked(
        *("evaluation.inspect", "--model", tiny[kind], "--snapshot", tmp_path / "snapshot"),
        *("--data", data, "--corruptions", "contrast,Pixelate", "--out", tmp_path),
    )
    assert done.returncode == 0, done.stderr
    assert {path.stem for path in tmp_path.glob("*.png")} == figures


@pytest.fixture(scope="module")
def subject(vit):
    """A stream that has adapted, and 12 frames that are clean, or have a dark left half."""
    stream = Stream(vit, guard=False, learning_rate=0.1)
    stream.predict(scenes(8))
    shaded = [np.array(scene(n)) // np.uint8([4] * 16 + [1] * 16)[:, None] for n in range(12)]
    images = {CLEAN: scenes(12), "shade": [encode_png(Image.fromarray(a)) for a in shaded]}
    domains = {
        name: [Frame(image, n % 2, reader=bytes) for n, image in enumerate(files)]
        for name, files in images.items()
    }
    return Subject(vit, stream.state, domains)


def predictions(subject, side):
    stream = Stream(subject.model, method="source")
    if side == "adapted":
        stream.state = subject.state
    return stream.predict([frame.read() for frame in subject.domains["shade"]], adapt=False)


def pictures(chart):
    return [np.asarray(axes.images[0].get_array()) for axes in chart.axes]


def test_the_least_confident_frames_are_shown_with_their_answers(subject):
    found = predictions(subject, "adapted")
    order = sorted(range(12), key=lambda n: found[n].confidence)[:5]
    chart = answers.least_confident(subject)
    assert np.array_equal(pictures(chart), subject.frames("shade", order).permute(0, 2, 3, 1))
    captions = [axes.get_xlabel().split()[-1] for axes in chart.axes]
    assert captions == [f"{found[n].confidence:.0%}" for n in order]


def test_the_feature_plot_gives_each_models_error_and_each_class_its_points(subject):
    for side, axes in zip(["frozen", "adapted"], answers.features(subject).axes, strict=True):
        error = np.mean([p.index != n % 2 for n, p in enumerate(predictions(subject, side))])
        assert axes.get_title() == f"{side}: {error:.1%} error"
        everything, *by_class = (points.get_offsets() for points in axes.collections)
        assert np.array_equal(by_class, [everything[0::2], everything[1::2]])


def test_a_fine_wave_is_in_the_high_band_and_only_its_masks_remove_it():
    wave = torch.cos(2 * math.pi * 28 / 64 * torch.arange(64)).expand(300, 1, 64, 64)
    assert radial(spectrum(wave)).argmax() == int(28 / math.hypot(32, 32) * RINGS)
    shares = {
        family: removed_energy(
            Masker(Settings(family=family), torch.Generator().manual_seed(0)), wave, 0.2
        )
        for family in ("patch", "low-freq", "high-freq")
    }
    assert shares == pytest.approx({"patch": 0.2, "low-freq": 0, "high-freq": 0.2}, abs=0.05)
