import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from m2a import Stream, load_model
from m2a.data.archives import unpacking
from m2a.data.layouts import choose_split
from m2a.data.review_export import LabelledImage, in_class_folders, zipped
from m2a.data.samples import Sample, find_samples
from m2a.equaliser.calibration import FILE as CALIBRATION
from m2a.errors import DataError, ModelError
from m2a.media import encode_png
from m2a.models.networks import create_network
from m2a.train.reports import threshold_advice
from m2a.train.splits import split_by_group, split_off_stretches
from tests.support.commands import command
from tests.support.models import LABELS, tiny_checkpoint
from tests.support.scenes import murky_scenes, write_class_folders, write_masked_frames


def finetune(*arguments):
    command("finetune", *arguments, "--precision", "fp32")


@pytest.mark.parametrize("kind", ["vit", "resnet"])
@pytest.mark.parametrize("head_only", [[], ["--head-only"]])
def test_a_classifier_learns_and_only_what_was_asked(load, tiny, tmp_path, capsys, kind, head_only):
    data = write_class_folders(tmp_path / "data", ["cod", "eel"], each=12)
    (data / "cod/broken.jpg").write_text("not an image")
    options = ["--learning-rate", 0.01, "--batch-size", 8, "--image-size", 48, *head_only]
    finetune(data, "--model", tiny[kind], "--out", tmp_path / "model", *options)
    assert "broken.jpg" in capsys.readouterr().out

    model = load(tmp_path / "model")
    answers = Stream(model, method="source").predict([data / "cod/0.png", data / "eel/0.png"])
    assert [answer.label for answer in answers] == ["cod", "eel"]
    assert (model.preprocessing.size, model.preprocessing.crop) == ((48, 48), 0)
    first_layer = "conv1.weight" if kind == "resnet" else "patch_embed.proj.weight"
    before, after = (
        n.get_parameter(first_layer) for n in (tiny_checkpoint(kind).network, model.backend.network)
    )
    assert torch.equal(before, after) == bool(head_only)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_segmenter_learns_masks(tiny, tmp_path, kind):
    data = write_masked_frames(tmp_path / "data", count=24)
    options = ["--task", "segmentation", "--labels", "water,coral", "--learning-rate", 0.01]
    finetune(data, "--model", tiny[kind], "--out", tmp_path / "model", "--epochs", 20, *options)
    stream, samples = Stream(load_model(tmp_path / "model"), method="source"), find_samples(data)
    answers = stream.predict([sample.path for sample in samples])
    right = [
        (sample.truth.read() == a.mask)[1:].mean()
        for sample, a in zip(samples, answers, strict=True)
    ]
    assert sum(right) / len(right) > 0.75
    assert sum(answers[0].shares.values()) == pytest.approx(1)


def probabilities(folder, image):
    answer = Stream(load_model(folder, precision="fp32"), method="source").predict([image], top_k=9)
    return {guess.label: guess.confidence for guess in answer[0].top}


STANDING_STILL = ["--epochs", 1, "--learning-rate", 1e-12, "--head-only"]


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    """Frames of three classes, and a model that has learned them."""
    folder = tmp_path_factory.mktemp("trained")
    data = write_class_folders(folder / "data", ["eel", "pike", "mérou"], each=12)
    options = ["--labels", "pike,mérou,eel", "--learning-rate", 0.03, "--head-only"]
    finetune(data, "--model", tiny["vit"], "--out", folder / "model", *options)
    return data, folder / "model"


@pytest.mark.parametrize(
    ("labels", "order"),
    [
        ([], ["pike", "mérou", "eel"]),
        (["--labels", "eel,Pike,me\u0301rou"], ["eel", "Pike", "mérou"]),
    ],
)
def test_the_same_classes_go_on_from_the_trained_head(trained, tmp_path, capsys, labels, order):
    data, model = trained
    finetune(data, "--model", model, "--out", tmp_path, *STANDING_STILL, *labels)
    said = capsys.readouterr().out
    assert "before training: validation error 0.0 %" in said
    assert "Serve it with" in said
    assert load_model(tmp_path).labels == order
    before, after = (probabilities(folder, data / "eel/0.png") for folder in (model, tmp_path))
    assert {name.lower(): p for name, p in after.items()} == pytest.approx(before, abs=1e-5)


def test_changed_classes_are_named_and_the_others_keep_their_head(trained, tmp_path, capsys):
    data, model = write_class_folders(tmp_path / "data", ["eel", "pike", "cod"]), trained[1]
    finetune(data, "--model", model, "--out", tmp_path / "new", *STANDING_STILL)
    said = capsys.readouterr().out
    assert "learned from the start: cod" in said
    assert "unless --labels names them: mérou" in said
    before, after = (probabilities(f, data / "eel/0.png") for f in (model, tmp_path / "new"))
    assert after["pike"] / after["eel"] == pytest.approx(before["pike"] / before["eel"], rel=1e-3)


@pytest.mark.parametrize("order", [LABELS, LABELS[::-1]])
def test_a_segmenter_goes_on_from_its_head(tiny, tmp_path, order):
    data, out = write_masked_frames(tmp_path / "data"), tmp_path / "model"
    (tmp_path / "labels.txt").write_text("\n".join(order))
    labels = [] if order == LABELS else ["--labels", tmp_path / "labels.txt"]
    finetune(data, "--model", tiny["segmenter"], "--out", out, *STANDING_STILL, *labels)
    assert load_model(out).labels == order
    before, after = (probabilities(f, data / "images/0.png") for f in (tiny["segmenter"], out))
    assert after == pytest.approx(before, abs=1e-4)
    with pytest.raises(ModelError, match="leave out --image-size"):
        finetune(data, "--model", out, "--out", tmp_path / "larger", "--image-size", 64)


def test_a_worse_result_says_so_and_never_replaces_its_source(trained, tmp_path, capsys):
    data, model = trained[0], shutil.copytree(trained[1], tmp_path / "model")
    mislabelled = write_class_folders(tmp_path / "wrong", ["pike", "mérou", "eel"], each=12)
    options = [mislabelled, "--val", data, "--model", model, "--head-only", "--epochs", 1]
    options += ["--learning-rate", 0.5, "--batch-size", 2]
    finetune(*options, "--out", tmp_path / "worse")
    said = capsys.readouterr().out
    assert "Training made it worse: validation error went from 0.0 to" in said
    assert "Serve it with" not in said
    with pytest.raises(DataError, match="left as it was"):
        finetune(*options, "--out", model, "--overwrite")
    assert load_model(model).fingerprint == load_model(trained[1]).fingerprint


def test_a_backbone_from_elsewhere_gets_a_new_head_even_for_its_own_classes(trained, tmp_path):
    data, model = trained[0], shutil.copytree(trained[1], tmp_path / "model")
    ours = json.loads((model / "config.json").read_bytes())
    timms = {"architecture": ours["architecture"], "model_args": ours["arguments"]}
    (model / "config.json").write_text(json.dumps(timms | {"label_names": ours["labels"]}))
    finetune(data, "--model", model, "--out", tmp_path / "new", *STANDING_STILL)
    before, after = (load_file(f / "model.safetensors") for f in (model, tmp_path / "new"))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"head.weight", "head.bias"}
    assert load_model(tmp_path / "new").labels == ["eel", "mérou", "pike"]


def test_a_model_with_two_heads_is_refused_for_head_only(tmp_path):
    checkpoint = replace(tiny_checkpoint("vit"), architecture="deit_tiny_distilled_patch16_224")
    checkpoint.network = create_network(checkpoint.architecture, checkpoint.arguments, 4)
    checkpoint.save(tmp_path)
    data = write_class_folders(tmp_path / "data", ["cod", "eel"])
    with pytest.raises(ModelError, match="leave out --head-only"):
        finetune(data, "--model", tmp_path, "--out", tmp_path / "model", "--head-only")


def test_an_existing_folder_isnt_overwritten(tiny, tmp_path):
    with pytest.raises(DataError, match="--overwrite"):
        finetune(tmp_path, "--out", tiny["vit"])


def test_a_group_is_never_in_both_splits():
    samples = [Sample(Path(str(n)), "ab"[n // 100], {"track": str(n // 10)}) for n in range(200)]
    training, validation = split_by_group(samples, "Track", seed=0)
    assert {sample.truth for sample in validation} == {"a", "b"}
    assert not {s.columns["track"] for s in training} & {s.columns["track"] for s in validation}


def test_folders_are_groups_too():
    samples = [Sample(Path(f"day{n // 10}/{n}.png"), "cod") for n in range(100)]
    training, validation = split_by_group(samples, "folder", seed=0)
    assert len(validation) == 20
    assert not {s.path.parent for s in training} & {s.path.parent for s in validation}


def test_the_suggested_threshold_spares_nearly_all_right_answers():
    confidences, right = [0.3, 0.72, *[0.9] * 38, 0.5, 0.6, 0.95], [True] * 40 + [False] * 3
    advice = threshold_advice(confidences, right)
    assert "--threshold 0.72" in advice
    assert "2 of the 3 wrong validation answers, and 1 of the 40 right" in advice


@pytest.mark.parametrize(("frames", "held"), [(2, 1), (16, 2), (448, 64)])
def test_frames_with_boxes_are_held_out_all_along_the_data(frames, held):
    samples = [Sample(Path(str(number)), "") for number in range(frames)]
    training, validation = split_off_stretches(samples)
    assert (len(training), len(validation)) == (frames - held, held)
    assert int(validation[0].path.name) < max(frames / 8, 8)
    assert not {s.path for s in training} & {s.path for s in validation}


def exported(path, labels):
    images = [
        LabelledImage(f"{n}.png", label, n, encode_png(image))
        for n, (label, image) in enumerate(zip(labels, murky_scenes(len(labels)), strict=True))
    ]
    with path.open("wb") as file:
        file.writelines(zipped(in_class_folders("tank", images)))
    return path


def test_a_reviews_export_trains_beside_the_old_data_and_spoils_no_calibration(
    tiny, tmp_path, capsys
):
    data = write_class_folders(tmp_path / "data", ["cod", "eel"])
    export = exported(tmp_path / "tank.zip", ["COD"] * 8 + ["ray/skate"] * 4)
    options = ["--head-only", "--epochs", 1]
    finetune(data, "--model", tiny["vit"], "--out", tmp_path / "old", *options)
    finetune(data, export, "--model", tmp_path / "old", "--out", tmp_path / "both", *options)
    assert "3 classes, 20 frames to train on, 4 to validate on" in capsys.readouterr().out
    assert load_model(tmp_path / "both").labels == ["cod", "eel", "ray/skate"]
    finetune(export, "--model", tmp_path / "old", "--out", tmp_path / "alone", *options)
    calibrations = {
        (tmp_path / name / CALIBRATION).read_text() for name in ("old", "both", "alone")
    }
    assert len(calibrations) == 1
    assert load_model(tmp_path / "alone").calibration.features  # which a new head doesn't change


def test_an_unpacked_export_follows_its_folders_and_a_broken_zip_is_named(tmp_path):
    export = exported(tmp_path / "tank.zip", ["train", "test", "../a", "../a"])
    with unpacking(export) as folder:
        assert choose_split(folder) == folder
        (folder / "test/1.png").rename(folder / "___a/1.png")
        assert sorted(sample.truth for sample in find_samples(folder)) == ["../a"] * 3 + ["train"]
    export.write_bytes(export.read_bytes()[:200])
    with pytest.raises(DataError, match=r"tank\.zip can't be unpacked"), unpacking(export):
        pass
