import argparse
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from m2a import Stream, load_model
from m2a.data.samples import Sample, find_samples
from m2a.errors import DataError, ModelError
from m2a.finetune import command
from m2a.finetune.splits import split_by_group
from m2a.models.networks import create_network
from tests.support.models import tiny_checkpoint
from tests.support.scenes import write_class_folders, write_masked_frames


def finetune(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run(parser.parse_args([*map(str, arguments), "--precision", "fp32"]))


@pytest.mark.parametrize("kind", ["vit", "resnet"])
@pytest.mark.parametrize("head_only", [[], ["--head-only"]])
def test_a_classifier_learns_and_only_what_was_asked(tiny, tmp_path, capsys, kind, head_only):
    data = write_class_folders(tmp_path / "data", ["cod", "eel"], each=12)
    (data / "cod/broken.jpg").write_text("not an image")
    options = ["--learning-rate", 0.01, "--batch-size", 8, "--image-size", 48, *head_only]
    finetune(data, "--model", tiny[kind], "--out", tmp_path / "model", *options)
    assert "broken.jpg" in capsys.readouterr().out

    model = load_model(tmp_path / "model", precision="fp32", device="cpu")
    answers = Stream(model, method="source").predict([data / "cod/0.png", data / "eel/0.png"])
    assert [answer.label for answer in answers] == ["cod", "eel"]
    assert (model.preprocessing.size, model.preprocessing.crop) == ((48, 48), 0)
    first_layer = "conv1.weight" if kind == "resnet" else "patch_embed.proj.weight"
    before, after = (
        n.get_parameter(first_layer) for n in (tiny_checkpoint(kind).network, model.network)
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
