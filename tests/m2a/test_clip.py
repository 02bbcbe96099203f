"""A CLIP as a zero-shot classifier, against Transformers' own, and TCA on it."""

import math
import shutil

import pytest
import torch
import torch.nn.functional as F
import transformers

from m2a import Stream, load_model
from m2a.adapt.baselines import condensing, tca
from m2a.errors import ModelError, WrongModelError
from tests.support.baselines import close, confidences, frames_of, give, groups_of, published
from tests.support.processes import Server, forked
from tests.support.scenes import scene, scenes, write_class_folders

NAMES = ["cod", "sea_bass", "eel"]
PROMPTS = ["a photo of a cod.", "a photo of a sea bass.", "a photo of a eel."]


@pytest.fixture(scope="module")
def clip(clip_folder, load):
    return load(clip_folder, labels=NAMES)


@pytest.fixture(scope="module")
def theirs(clip_folder):
    return transformers.CLIPModel.from_pretrained(clip_folder, attn_implementation="eager")


def their_output(theirs, folder, images):
    inputs = transformers.AutoProcessor.from_pretrained(folder)(
        text=PROMPTS, images=images, padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        return theirs(**inputs, output_hidden_states=True)


def test_a_server_answers_as_transformers_does_and_m2a_adapts_it(theirs, clip_folder, tmp_path):
    images = [scene(number) for number in range(4)]
    expected = their_output(theirs, clip_folder, images).logits_per_image.softmax(1)
    with Server(clip_folder, tmp_path, "--labels", ",".join(NAMES)).ready() as server:
        stream = server.stream(guard=False)
        for answer, row in zip(
            stream.predict(scenes(4), top_k=3)["predictions"], expected, strict=True
        ):
            found = {guess["label"]: guess["confidence"] for guess in answer["top"]}
            assert found == pytest.approx(dict(zip(NAMES, row.tolist(), strict=True)), abs=1e-4)
        assert stream.state()["distance"] > 0
        assert set(server.http.get("/model").json()["refused_methods"]) == {"dpcore", "paid"}


@pytest.mark.parametrize(
    ("labels", "problem"),
    [(None, "--labels"), (["cod"], "two or more"), (["Sea bass", "eel", "sea_bass"], "alike")],
)
def test_a_clip_needs_names_that_differ(clip_folder, labels, problem):
    with pytest.raises(ModelError, match=problem):
        load_model(clip_folder, labels=labels)


def test_a_clip_without_its_tokenizer_says_so(clip_folder, tmp_path):
    folder = shutil.copytree(clip_folder, tmp_path / "clip", ignore=shutil.ignore_patterns("tok*"))
    with pytest.raises(ModelError, match="tokenizer"):
        load_model(folder, labels=NAMES)


def test_a_clips_encoder_under_a_head_of_ones_own_is_an_ordinary_classifier(clip_folder, tmp_path):
    trained = transformers.CLIPForImageClassification.from_pretrained(clip_folder, num_labels=5)
    torch.save(trained.state_dict(), weights := tmp_path / "weights.pt")
    assert len(load_model(clip_folder, weights=weights, task="classification").labels) == 5


def test_a_snapshot_fits_only_the_same_names(clip, clip_folder, load, tmp_path):
    Stream(clip).save(tmp_path / "saved")
    Stream(load(clip_folder, labels=NAMES)).restore(tmp_path / "saved")
    with pytest.raises(WrongModelError):
        Stream(load(clip_folder, labels=NAMES[::-1])).restore(tmp_path / "saved")


def test_a_clip_takes_another_size_a_calibration_and_a_trained_head(clip_folder, tmp_path):
    data, file = write_class_folders(tmp_path / "data", ["cod", "eel"]), tmp_path / "clean.json"
    flags = ["--model", clip_folder, "--image-size", 48]
    done = forked("m2a", "calibrate", data, *flags, "--labels", "cod,eel", "--out", file)
    assert done.returncode == 0, done.stderr
    model = load_model(clip_folder, labels=["cod", "eel"], size=48, calibration=file)
    assert len(Stream(model, method="paid").predict(scenes(4))) == 4

    done = forked("m2a", "finetune", data, *flags, "--head-only", "--out", tmp_path / "tuned")
    assert done.returncode == 0, done.stderr
    assert len(Stream(load_model(tmp_path / "tuned"), method="paid").predict(scenes(4))) == 4


def test_tca_adds_the_likeness_to_remembered_frames_to_their_class(clip, theirs, clip_folder):
    stream, images = published(clip, "tca", tca_dropped_share=0.0), [scene(0), scene(1)]
    output = their_output(theirs, clip_folder, images)
    tokens = torch.stack(output.vision_model_output.hidden_states[1:])[:, :, 0]
    shares = (torch.linspace(0, 1, 4) / 0.1).softmax(0)
    likeness = shares @ F.cosine_similarity(tokens[:, 0], tokens[:, 1])
    logits = output.logits_per_image
    logits[1, logits[0].argmax()] += 3 * math.exp(-5 * (1 - likeness))
    frozen = confidences(stream, images[1:])
    stream.predict(images[:1])
    assert close(confidences(stream, images[1:]), logits[1:].softmax(1).amax(1))
    assert not close(confidences(stream, images[1:]), frozen)


def test_tca_keeps_three_frames_of_a_class_and_evicts_the_unsure_and_the_alike(clip):
    entries = torch.tensor([[[1.0, 0]], [[1, 0]], [[0, 1]], [[-1, 0]]])  # likeness 0, 0, 0, −2/3
    assert tca.least_useful(entries, torch.tensor([0.1, 0.2, 0.1, 0.8])) == 1
    assert tca.least_useful(entries, torch.tensor([0.1, 0.2, 0.1, 0.9])) == 3
    stream = published(clip, "tca", steps=3)
    stream.predict(scenes(1))
    assert stream.state.tensors["held"].sum() == 1
    stream.reset()
    answers = [answer.index for answer in stream.predict(scenes(30))]
    held = [min(answers.count(index), 3) for index in range(3)]
    assert stream.state.tensors["held"].sum(1).tolist() == held
    assert groups_of(stream)["reservoir"].flatten(2).any(2).sum(1).tolist() == held


def test_tca_keeps_merges_and_sums_patches_by_their_attention():
    # Of 20 patches, 18 are left at a share of 0.1. So 12 stay, 6 become 4, and 2 become one.
    values = torch.tensor([*range(100, 112), 0, 2, 30, 34, 60, 90, 7, 9.0])
    attention = torch.linspace(0.2, 0.01, 20)
    order = torch.randperm(20, generator=torch.Generator().manual_seed(0))
    found = condensing.condense(values[order].view(1, 20, 1), attention[order][None], 0.1)
    merged = [(0 + 2 / 2) / 1.5, 90, (34 + 30 / 4) / 1.25, 60]
    assert found.flatten().tolist() == pytest.approx([*range(100, 112), *merged, 0.14 + 0.09])


def test_tcas_nearest_anchor_joins_the_attention_once_each_class_has_two_frames(clip, theirs):
    stream = published(clip, "tca", tca_dropped_share=0.0, tca_weight=0.0)
    plain, held = confidences(stream, scenes(1)), torch.tensor([[True, True, False]] * 3)
    reservoir = torch.randn(3, 3, 4, 32, generator=torch.Generator().manual_seed(0))
    reservoir[:, 2] = 0
    give(stream, weights=reservoir.flatten().to(clip.device), held=held)

    vision = theirs.vision_model
    x = vision.pre_layrnorm(
        vision.embeddings(clip.preprocessing.normalise(frames_of(clip, scenes(1))))
    )
    for place, layer in enumerate(vision.encoder.layers):
        if place:
            anchors = reservoir[:, :2, place - 1].mean(1)
            nearest = anchors[F.cosine_similarity(anchors, x[:, 0]).argmax()]
            x = layer(torch.cat([nearest[None, None], x], 1), None)[:, 1:]
        else:
            x = layer(x, None)
    image = F.normalize(theirs.visual_projection(vision.post_layernorm(x[:, 0])))
    expected = (image @ clip.backend.network.head.texts.cpu().T).softmax(1).amax(1)
    assert close(confidences(stream, scenes(1)), expected)
    assert not close(plain, expected)
    give(stream, held=held & torch.tensor([True, True, False])[:, None])
    assert close(confidences(stream, scenes(1)), plain)
