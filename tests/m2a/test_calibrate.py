import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from m2a import Stream, load_model
from m2a.data.files import find_images
from m2a.equaliser.calibration import Calibration, of_photographs
from m2a.equaliser.equaliser import SMALL_DEPARTURE
from m2a.equaliser.spectra import Rings, departure
from m2a.errors import DataError, ModelError
from m2a.train import calibrate
from tests.support.cameras import make_clip
from tests.support.commands import command
from tests.support.processes import forked
from tests.support.scenes import murky_scenes, write_class_folders, write_masked_frames

RELEASED_MODEL = Path(__file__).parents[1] / "released/cb32e94/models/vit"


def run(data, model, out=None, overwrite=False):
    flags = ["--out", out] * bool(out) + ["--overwrite"] * overwrite
    command("calibrate", data, "--model", model, *flags)


def test_a_released_folder_learns_what_its_clean_frames_look_like(tmp_path):
    folder, frames = shutil.copytree(RELEASED_MODEL, tmp_path / "model"), murky_scenes(16)
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(frames):
        frame.save(tmp_path / f"frames/{number}.png")
    (tmp_path / "frames/cut.jpg").write_bytes(b"\xff\xd8")
    Image.new("RGB", (32, 32)).save(tmp_path / "frames/night.png")

    def seen():
        stream = Stream(model := load_model(folder), budget=0)
        stream.predict(frames)
        return model.fingerprint, stream.stats.equaliser.calibrated, stream.stats.equaliser.strength

    fingerprint, *before = seen()
    zipped = shutil.make_archive(tmp_path / "frames", "zip", tmp_path / "frames")
    done = forked("m2a", "calibrate", zipped, "--model", folder)
    assert "from 16 frames" in done.stdout, done.stderr
    assert "cut.jpg" in done.stdout
    assert (before, seen()) == ([False, 1], (fingerprint, True, 0))
    with pytest.raises(DataError, match="--overwrite"):
        run(tmp_path / "frames", folder)


def test_finetune_records_the_same_as_calibrate(tiny, tmp_path):
    data, out = write_class_folders(tmp_path / "data", ["cod", "eel"]), tmp_path / "model"
    recipe = ["--model", tiny["vit"], "--head-only", "--epochs", 1]
    done = forked("m2a", "finetune", data, "--val", data, "--out", out, *recipe)
    assert done.returncode == 0, done.stderr
    run(data, out, tmp_path / "again.json")
    given = load_model(tiny["vit"], calibration=tmp_path / "again.json").calibration
    assert load_model(out).calibration == given != load_model(tiny["vit"]).calibration


def test_the_environment_sets_no_flag(tiny, tmp_path, monkeypatch):
    for name in ("WEIGHTS", "weights", "M2A_WEIGHTS"):
        monkeypatch.setenv(name, "missing.pt")
    run(write_class_folders(tmp_path / "a, b", ["cod"]), tiny["resnet"], tmp_path / "out.json")
    assert Calibration.read(tmp_path / "out.json").frames == 6


def test_masks_are_not_taken_for_frames(tiny, tmp_path):
    write_masked_frames(tmp_path / "road/day", count=8)
    run(tmp_path / "road", tiny["segmenter"], tmp_path / "out.json")
    assert Calibration.read(tmp_path / "out.json").frames == 8


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("path", "{}"),
        ("Path;label", "{};"),
        ("path,label", "{},cod"),
        ("Clean frames\n\npath", "{}"),
    ],
)
def test_a_list_of_frames_needs_no_labels(tiny, tmp_path, header, row):
    names = [f"tank {number}.png" for number in range(4)]
    for name, frame in zip(names, murky_scenes(4), strict=True):
        frame.save(tmp_path / name)
    (tmp_path / "frames.csv").write_text("\n".join([header, *map(row.format, names)]))
    run(tmp_path / "frames.csv", tiny["vit"], tmp_path / "listed.json")
    run(tmp_path, tiny["vit"], tmp_path / "found.json")
    assert Calibration.read(tmp_path / "listed.json") == Calibration.read(tmp_path / "found.json")


def test_frames_without_a_spectrum_are_refused(tiny, tmp_path):
    with pytest.raises(DataError, match="no images"):
        run(tmp_path, tiny["vit"], tmp_path / "out.json")
    for number in range(3):
        Image.new("RGB", (32, 32), "white").save(tmp_path / f"{number}.png")
    with pytest.raises(DataError, match="blank"):
        run(tmp_path, tiny["vit"], tmp_path / "out.json")
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"format": "m2a-model"}, "isn't a calibration"),
        ({"spread": float("nan")}, "spread"),
        ({"frequencies": [0.1]}, "frequencies"),
        ({"frequencies": [0.5] * 24}, "frequencies"),
        ({"frequencies": [n * 1e-300 for n in range(1, 25)]}, "frequencies"),
        ({"log_power": [[0.0]] * 3}, "log_power"),
    ],
)
def test_a_wrong_calibration_is_named(tiny, tmp_path, change, message):
    path = tmp_path / "calibration.json"
    path.write_text(json.dumps(json.loads((tiny["vit"] / path.name).read_text()) | change))
    with pytest.raises(ModelError, match=f"calibration.json.*{message}"):
        load_model(tiny["vit"], calibration=path)


@pytest.mark.parametrize("size", [(56, 56), (112, 112), (168, 224)])
def test_the_built_in_spectrum_fits_photographs_of_another_size(data, vit, size):
    paths = find_images(data / "imagenet")[::10]
    own = calibrate.calibrate(paths, type(vit.preprocessing)(size, (0,) * 3, (1,) * 3))
    rings = Rings.of(*size)
    assert departure(own.at(rings), of_photographs().at(rings)) < SMALL_DEPARTURE


@pytest.mark.parametrize("keys", ["-g 1", "-g 250"])
def test_a_videos_frames_are_spread_over_it_alone_or_in_a_folder(tiny, tmp_path, monkeypatch, keys):
    monkeypatch.setattr(calibrate, "MOST_FRAMES", 20)
    folder, out = tmp_path / "clean", tmp_path / "out.json"
    folder.mkdir()
    half_blank = f"{keys} -vf drawbox=color=black:t=fill:enable=lt(t\\,2)"
    run(make_clip(folder / "TANK.MP4", half_blank), tiny["resnet"], out)
    assert Calibration.read(out).frames == 10
    make_clip(folder / "gate.mkv", keys)
    (folder / "cut.mp4").write_bytes(b"")
    run(folder, tiny["resnet"], out, overwrite=True)
    assert Calibration.read(out).frames == 15
