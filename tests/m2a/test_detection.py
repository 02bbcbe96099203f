import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

from m2a import Stream, load_model
from m2a.errors import SettingsError
from m2a.guard.policy import decide
from m2a.guard.signals import update_evidence
from m2a.media.framing import Framing
from m2a.models.preprocessing import IMAGENET
from m2a.results import Reporting
from m2a.settings import Settings
from m2a.state.guard import Evidence, GuardState
from m2a.tasks import TASKS
from m2a.tasks.candidates import ABSENT, Candidates
from tests.support.boxes import CLASSES, SIZE, box_scene, objects, write_coco, write_yolo
from tests.support.commands import command
from tests.support.libraries import LABELS, save_transformers, trained_torchvision
from tests.support.scenes import scene

TASK = TASKS["detection"]
COD, EEL = (0, 0.9, (0.1, 0.1, 0.3, 0.3)), (1, 0.8, (0.5, 0.5, 0.9, 0.7))
FAINT = (0, 0.2, (0.6, 0.1, 0.8, 0.2))
DETR = replace(IMAGENET, size=(800, 1333), keep_aspect=True)


def frame(*boxes, slots=8):
    """One frame's logits, from (class, confidence, corners)."""
    log_odds, corners = torch.full((1, slots, 2), ABSENT), torch.zeros(1, slots, 4)
    for slot, (index, confidence, box) in enumerate(boxes):
        log_odds[0, slot, index], corners[0, slot] = (
            torch.tensor(confidence).logit(),
            torch.tensor(box),
        )
    return Candidates(log_odds, corners).logits


@pytest.fixture(scope="module")
def detr(load, tiny):
    return load(tiny["detector"])


def test_boxes_are_in_the_whole_frames_pixels_and_counted_over_the_threshold():
    logits, framing = frame(FAINT, EEL, COD)[0], Framing.of((200, 100), (0.5, 0, 1, 0.5))
    found = TASK.read(logits, ["cod", "eel"], framing, Reporting(0.5), 1)
    assert [(box.label, box.box) for box in found.boxes] == [
        ("cod", (110, 5, 130, 15)),
        ("eel", (150, 25, 190, 35)),
    ]
    assert found.counts == {"cod": 1, "eel": 1}
    assert TASK.read(logits, ["cod", "eel"], framing, Reporting(0), 1).counts == {
        "cod": 2,
        "eel": 1,
    }


@given(st.permutations([COD, EEL, FAINT]))
def test_views_are_compared_by_object_and_not_by_order(boxes):
    views = [frame(COD, EEL, FAINT), frame(*boxes).requires_grad_()]
    TASK.learning.consistency_loss(views).backward()
    assert views[1].grad.abs().max() < 1e-6
    assert TASK.agreement(*views).item() == 1


def test_a_masked_view_is_drawn_to_the_objects_that_it_still_shows():
    weaker = frame((0, 0.4, (0.12, 0.1, 0.3, 0.3)), (1, 0.1, (0.0, 0.8, 0.2, 1.0))).requires_grad_()
    TASK.learning.consistency_loss([frame(COD, EEL), weaker]).backward()
    step = Candidates.of(-weaker.grad)
    assert step.log_odds[0, 0, 0] > 0 > step.corners[0, 0, 0]
    assert not step.logits[0, :, 1].any()  # the eel is hidden, and nothing is made to stand for it


def test_the_entropy_loss_raises_found_boxes_and_leaves_faint_ones():
    logits = frame(COD, FAINT).requires_grad_()
    TASK.learning.entropy_loss([logits]).backward()
    assert Candidates.of(-logits.grad).log_odds[0, :2, 0].sign().tolist() == [1, 0]


def test_agreement_and_shares_are_of_boxes():
    both, one, none = frame(COD, EEL), frame(COD, FAINT), frame(FAINT)
    pairs = [(both, one), (both, none), (none, none), (one, frame((1, *COD[1:])))]
    assert [TASK.agreement(*pair).item() for pair in pairs] == pytest.approx([2 / 3, 0, 1, 0])
    assert TASK.class_shares(torch.cat([both, one])).tolist() == pytest.approx([2 / 3, 1 / 3])
    assert TASK.class_shares(none).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("adapted", "reason"),
    [
        (frame(COD, EEL, FAINT), None),
        (frame(*[COD, EEL] * 4), r"finds \d.\d objects"),
        (frame(FAINT), "less decisive|finds 0.0"),
        (frame((0, *EEL[1:]), COD), "'cod' has grown"),
    ],
)
def test_the_guard_notices_boxes_that_multiply_vanish_or_change_class(adapted, reason):
    guard, frozen = GuardState(Evidence.empty(2)), frame(COD, EEL).repeat(8, 1, 1)
    for frames in range(8, 200, 8):
        evidence = update_evidence(guard.evidence, TASK, adapted.repeat(8, 1, 1), frozen)
        guard, _ = decide(replace(guard, evidence=evidence), frames, Settings(), ["cod", "eel"])
    events = guard.journal.events
    assert (guard.doubtful, len(events)) == ((True, 1) if reason else (False, 0))
    assert not reason or re.search(reason, events[0].reason)


@given(st.integers(1, 5000), st.integers(1, 5000))
def test_a_frame_keeps_its_aspect_within_the_models_limits(width, height):
    size = DETR.input_size(width / height)
    assert 32 <= min(size) <= 800
    assert max(size) <= 1333
    assert min(size) == 800 or max(size) == 1333
    assert min(size) == 32 or size[1] / size[0] == pytest.approx(width / height, rel=0.02)


def test_frames_of_several_shapes_are_answered_as_each_is_alone(detr):
    frames = [scene(0, (60, 40)), scene(1, (40, 60)), scene(2, (400, 100))]
    stream = Stream(detr, method="source", threshold=0)
    for together, image in zip(stream.predict(frames), frames, strict=True):
        (alone,) = stream.predict(image)
        assert together.boxes[0].box == pytest.approx(alone.boxes[0].box, abs=0.005 * image.width)


def test_a_camera_may_change_its_size_and_the_equaliser_follows(detr):
    stream = Stream(detr)
    for number, size in enumerate([(60, 40), (1, 1), (300, 200), (40, 60), (64, 48)] * 2):
        stream.predict(Image.blend(scene(number, size), Image.new("RGB", size, "grey"), 0.9))
    assert stream.stats.equaliser.contrast < 0.5
    assert (stream.stats.frames, stream.stats.rejected_updates) == (10, 0)


@pytest.mark.parametrize(
    ("noise", "settings", "size"),
    [(0, {}, (96, 128)), (40, {}, (48, 64)), (40, {"enlarge": "always"}, (96, 128))],
)
def test_noisy_frames_arent_enlarged(tiny, data, noise, settings, size):
    model, sizes = load_model(tiny["detector"], size=(96, 128)), set()
    model.backend.network.register_forward_pre_hook(
        lambda _, inputs: sizes.add(inputs[0].shape[2:])
    )
    paths = sorted((data / "coco/images").iterdir())[:8]
    frames = np.stack([Image.open(path).convert("RGB").resize((64, 48)) for path in paths])
    frames = frames + np.random.default_rng(0).normal(0, noise, frames.shape)
    stream = Stream(model, guard=False, enhance="spectrum", **settings)
    stream.predict(frames.clip(0, 255).astype(np.uint8))
    assert (stream.stats.step, sizes - {(96, 128)} or sizes) == (1, {size})


@pytest.mark.parametrize(
    "settings", [{"method": "tent"}, {"method": "pseudo-label"}, {"budget": 0.5}]
)
def test_other_ways_of_learning_work_on_a_detector(detr, settings):
    stream = Stream(detr, guard=False, **settings)
    stream.predict([scene(number, (60, 40)) for number in range(4)])
    assert stream.stats.distance > 0


@pytest.mark.parametrize("method", ["deyo", "roid", "rem"])
def test_methods_that_cant_work_on_a_detector_say_so(detr, method):
    with pytest.raises(SettingsError, match=f"method {method}"):
        Stream(detr, method=method)


def test_an_export_finds_the_streams_boxes_and_can_be_served(tiny, detr, tmp_path):
    stream, image = Stream(detr, guard=False, learning_rate=0.02, threshold=0), scene(9, (96, 64))
    stream.predict([scene(number, (96, 64)) for number in range(4)])
    stream.save(tmp_path / "snapshot")
    out = tmp_path / "tank.onnx"
    command(
        "export", "--model", tiny["detector"], "--snapshot", tmp_path / "snapshot", "--out", out
    )
    (logits,) = onnxruntime.InferenceSession(out).run(None, {"pixels": np.stack([image])})
    assert logits.shape == (1, len(LABELS) + 4, 12)
    adapted, exported, frozen = (
        [value for box in each.predict(image, adapt=False)[0].boxes for value in box.box]
        for each in (stream, Stream(load_model(out), threshold=0), Stream(detr, threshold=0))
    )
    assert exported == pytest.approx(adapted, abs=0.02)
    assert exported != pytest.approx(frozen, abs=0.02)


def losses_in(output):
    return [float(loss) for loss in re.findall(r"training loss ([\d.]+)", output)]


@pytest.mark.parametrize(
    ("kind", "head_only"), [("detr", True), ("detr", False), ("rt_detr", True), ("yolos", True)]
)
def test_finetune_trains_a_detector_and_only_what_was_asked(
    load, tmp_path, capsys, kind, head_only
):
    source, data, out = (
        save_transformers(kind, tmp_path / "source"),
        tmp_path / "tank",
        tmp_path / "m",
    )
    if head_only:
        write_yolo(data / "images", data / "labels")
    else:
        write_coco(data / "result.json", data / "images")
    options = ["--labels", ",".join(CLASSES), "--val", data, "--epochs", 6, "--learning-rate", 3e-3]
    options += ["--head-only"] * head_only + ["--precision", "fp32"]
    command("finetune", data, "--model", source, "--out", out, "--task", "detection", *options)
    output = capsys.readouterr().out
    assert losses_in(output)[-1] < losses_in(output)[0]

    before, after = (load(folder) for folder in (source, out))
    assert (after.labels, after.calibrated) == (list(CLASSES), True)
    assert f"threshold of {after.threshold}," in output
    assert json.loads((out / "config.json").read_bytes())["version"] == 3
    pairs = zip(*(m.backend.network.backbone.parameters() for m in (before, after)), strict=True)
    assert all(torch.equal(*pair) for pair in pairs) == head_only
    assert Stream(after, threshold=0).predict(box_scene(1))[0].counts.keys() <= set(CLASSES)


def test_finetune_trains_torchvisions_detector_and_goes_on_from_it(tmp_path, capsys):
    name, data = "ssdlite320_mobilenet_v3_large", tmp_path / "tank"
    torch.save(trained_torchvision(name, (128, 128), 6).state_dict(), tmp_path / "own.pt")
    write_coco(data / "result.json", data / "images", range(4))
    options = ["--val", data, "--head-only", "--epochs", 3, "--precision", "fp32"]
    source = ["--model", name, "--weights", tmp_path / "own.pt", "--image-size", 128]
    command("finetune", data, *source, "--out", tmp_path / "first", *options)
    first = capsys.readouterr().out
    assert losses_in(first)[-1] < losses_in(first)[0]
    assert load_model(tmp_path / "first").labels == ["__background__", *CLASSES]
    command("finetune", data, "--model", tmp_path / "first", "--out", tmp_path / "second", *options)
    second = capsys.readouterr().out
    assert "before training" in second
    assert losses_in(second)[0] < losses_in(first)[0]


@pytest.mark.parametrize(("kind", "head_only"), [("vit", ["--head-only"]), ("resnet", [])])
def test_a_classifiers_backbone_learns_to_find_and_count(tiny, tmp_path, capsys, kind, head_only):
    data, out = tmp_path / "tank", tmp_path / "model"
    write_yolo(data / "images", data / "labels")
    options = [
        "--val",
        data,
        "--precision",
        "fp32",
        "--batch-size",
        8,
        "--patience",
        60,
        *head_only,
    ]
    start = ["--model", tiny[kind], "--image-size", 64, "--labels", ",".join(CLASSES)]
    command("finetune", data, *start, "--out", out, "--epochs", 60, *options)
    answers = Stream(load_model(out), method="source").predict([box_scene(n) for n in range(8)])
    true = [Counter(CLASSES[index] for index, _ in objects(number)) for number in range(8)]
    assert sum(answer.counts == counts for answer, counts in zip(answers, true, strict=True)) >= 6
    ((_, corners),) = objects(1)
    pixels = [share * side for share, side in zip(corners, SIZE * 2, strict=True)]
    assert answers[1].boxes[0].box == pytest.approx(pixels, abs=4)

    stream = Stream(load_model(out, precision="fp32"))
    stream.predict([ImageEnhance.Contrast(box_scene(n)).enhance(0.2) for n in range(1, 4)])
    stream.save(tmp_path / "snapshot")
    command(
        "export", "--model", out, "--snapshot", tmp_path / "snapshot", "--out", tmp_path / "m.onnx"
    )
    murky = ImageEnhance.Contrast(box_scene(3)).enhance(0.2)
    exported = Stream(load_model(tmp_path / "m.onnx"), method="source")
    ours, theirs = (s.predict(murky, adapt=False, threshold=0)[0] for s in (stream, exported))
    assert theirs.boxes[0].box == pytest.approx(ours.boxes[0].box, abs=0.05)

    capsys.readouterr()
    command("finetune", data, "--model", out, "--out", tmp_path / "more", "--epochs", 1, *options)
    assert (
        float(re.search(r"before training: validation AP ([\d.]+)", capsys.readouterr().out)[1])
        > 50
    )
