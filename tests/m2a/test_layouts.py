"""Each layout of ONNX detectors, on one trained network, against its exporter's own steps."""

import json
from functools import partial

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from torchvision.ops import batched_nms

from m2a import Stream, load_model
from m2a.errors import M2AError
from m2a.models.decoders.boxes import BoxDecoder, Boxes
from m2a.models.loaders import onnx_layouts
from tests.support.graphs import save_graph
from tests.support.layouts import rewired

FREE = ("batch", 3, "height", "width")
NAMES = {index: f"kind {index}" for index in range(80)}
V5 = {"stride": 32, "names": NAMES}
DETECT = V5 | {"task": "detect", "imgsz": [416, 416]}
POSE = DETECT | {"task": "pose"}
LABELS = {"labels": list(NAMES.values())}
RF_DETR = {"rfdetr_inference": json.dumps({"class_id_to_name": NAMES})}
PLACES = (17, 40, 41)  # of crowded photographs


@pytest.fixture
def export(data, tmp_path):
    return partial(rewired, data / "yolox/yolox_nano.onnx", tmp_path / "m.onnx")


@pytest.fixture(scope="module")
def network(data, tmp_path_factory):
    """As it was trained, with its boxes in pixels."""
    path = tmp_path_factory.mktemp("yolox") / "m.onnx"
    return onnxruntime.InferenceSession(
        rewired(data / "yolox/yolox_nano.onnx", path, "yolox decoded", FREE)
    )


@pytest.fixture(scope="module")
def frames(data):
    """A wide one, a tall one that is smaller than the network's input, and one of 1080p."""
    files = sorted((data / "coco/images").iterdir())
    sizes = [(512, 341), (250, 333), (1920, 1080)]
    return [
        np.array(Image.open(files[place]).convert("RGB").resize(size))
        for place, size in zip(PLACES, sizes, strict=True)
    ]


def letterbox(frame, size, centred=True, whole=round, stride=0):
    ratio = min(size[0] / frame.shape[0], size[1] / frame.shape[1])
    height, width = (whole(ratio * side) for side in frame.shape[:2])
    below, right = (gap % stride if stride else gap for gap in (size[0] - height, size[1] - width))
    top, left = (below // 2, right // 2) if centred else (0, 0)
    sides = (top, below - top), (left, right - left), (0, 0)
    canvas = np.pad(cv2.resize(frame, (width, height)), sides, constant_values=114)
    return canvas, (left, top), (width, height)


def stretched(frame, size):
    return cv2.resize(frame, size[::-1]), (0, 0), size[::-1]


def smoothly_stretched(frame, size):
    canvas = Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR)
    return np.array(canvas), (0, 0), size[::-1]


top_left = partial(letterbox, centred=False, whole=int)
least_padding = partial(letterbox, stride=32)


def expected(network, frame, fit, size, overlap):
    """Rows of corners in the frame, a score and a class."""
    canvas, origin, sides = fit(frame, size)
    [[rows]] = network.run(None, {"input": np.float32([canvas[..., ::-1].transpose(2, 0, 1)])})
    rows = torch.from_numpy(rows)
    scores, classes = (rows[:, 4:5] * rows[:, 5:]).max(1)
    corners = torch.cat([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1)
    kept = torch.where(scores > 0.2)[0]
    if overlap:
        kept = kept[batched_nms(corners[kept], scores[kept], classes[kept], overlap)]
    shares = ((corners[kept].numpy() - origin * 2) / (sides * 2)).clip(0, 1)
    return np.column_stack([shares * (frame.shape[1::-1] * 2), scores[kept], classes[kept]])


def rows_of(detections):
    return np.array([(*box.box, box.confidence, box.index) for box in detections.boxes])


def assert_alike(ours, theirs, frame):
    """Resizers round differently, which tips a few boxes and any that are near the threshold."""
    slack = [max(frame.shape) / 300] * 4 + [0.03, 0]
    for some, others in [(ours, theirs), (theirs, ours)]:
        sure = some[some[:, 4] > 0.4]
        assert len(sure) >= 2
        assert (abs(sure[:, None] - others) <= slack).all(2).any(1).mean() >= 0.85


@pytest.mark.parametrize(
    ("name", "file", "given", "fit", "overlap"),
    [
        ("yolox", {}, {"layout": "yolox"} | LABELS, top_left, 0.65),
        (
            "yolox",
            {"shape": FREE},
            {"layout": "yolox", "size": (320, 448)} | LABELS,
            top_left,
            0.65,
        ),
        (
            "yolox decoded",
            {"shape": (2, 3, 416, 416)},
            {"layout": "yolox"} | LABELS,
            top_left,
            0.65,
        ),
        ("yolov5", V5, {}, letterbox, 0.45),
        ("yolov5", {"half": True}, {"layout": "yolov5"} | LABELS, letterbox, 0.45),
        ("yolov5 segment", V5, {}, letterbox, 0.45),
        ("yolov8", {}, LABELS, letterbox, 0.7),
        ("yolov8", DETECT | {"shape": (2, 3, 288, 448)}, {}, letterbox, 0.7),
        ("yolov8", DETECT | {"shape": FREE}, {}, least_padding, 0.7),
        ("yolov8 segment", DETECT | {"task": "segment"}, {}, letterbox, 0.7),
        ("yolov8 pose", POSE, {}, letterbox, 0.7),
        ("end2end", DETECT | {"shape": FREE}, {}, least_padding, None),
        ("end2end", {}, {"layout": "end2end"} | LABELS, letterbox, None),
        ("end2end pose", POSE, {}, letterbox, None),
        ("rtdetr", {"shape": ("N", 3, 352, 416)}, LABELS, smoothly_stretched, None),
        ("rtdetr ultralytics", DETECT | {"shape": (1, 3, 352, 416)}, {}, stretched, None),
        ("rtdetr older", {}, {"layout": "rtdetr"} | LABELS, stretched, None),
        ("rfdetr", RF_DETR | {"shape": (1, 3, 352, 416)}, {}, stretched, None),
    ],
)
def test_a_layout_gives_the_boxes_that_its_exporter_would(
    export, network, frames, name, file, given, fit, overlap
):
    model = load_model(export(name, **file), **given)
    assert (model.task.name, model.labels) == ("detection", LABELS["labels"])
    found = Stream(model, method="source", threshold=0.2).predict(frames)
    for frame, detections in zip(frames, found, strict=True):
        theirs = expected(network, frame, fit, model.preprocessing.size, overlap)
        assert_alike(rows_of(detections), theirs, frame)


@pytest.mark.parametrize(
    ("name", "file", "given", "message"),
    [
        ("yolox", {}, {}, "give --layout yolox$"),
        ("yolox decoded", {}, {}, "give --layout yolov5 or yolox$"),
        ("end2end", {}, LABELS, "give --layout end2end$"),
        ("yolox", {}, {"layout": "yolov5"}, "isn't in the layout yolov5; give --layout yolox"),
        ("yolov5", V5, {"layout": "yolox"}, "isn't in the layout yolox; give --layout yolov5"),
        ("yolov8", {}, {"layout": "yolov5"}, "give --layout yolov8$"),
        ("rtdetr ultralytics", {}, {"layout": "end2end"}, "give --layout rtdetr$"),
        ("rfdetr", {}, {"layout": "rtdetr"}, "give --layout rfdetr$"),
        ("yolox", {}, {"layout": "yolo"}, "one of yolov5, yolov8, yolox"),
        ("yolox", {}, {"layout": "yolox", "labels": ["cat"]}, "has 80 classes, not 1"),
        ("rtdetr", {}, {}, "give them with --labels"),
        ("rtdetr", {}, {"labels": ["cat"]}, "its labels are for 0 to 0"),
        ("yolov8", DETECT, {"size": 320}, "can't take 320 × 320"),
        ("yolov8 obb", DETECT | {"task": "obb"}, {}, "OBB"),
        ("yolov8 obb", {}, {"layout": "yolov8"}, "OBB"),
        ("yolov8 pose", {}, {"layout": "yolov8"}, "isn't in the layout yolov8, or any other"),
    ],
)
def test_what_cant_be_read_for_certain_gets_one_line(export, name, file, given, message):
    with pytest.raises(M2AError, match=message) as refusal:
        load_model(export(name, **file), **given)
    assert "\n" not in str(refusal.value)


class Counted(BoxDecoder):
    """Two fixed boxes, of which an output of one axis says how many hold."""

    def fits(self):
        return "count" in self.sample

    def boxes(self, outputs, canvas):
        count = int(outputs["count"])
        return Boxes(*(outputs[name][:count] for name in ("corners", "scores", "kinds")))


@pytest.fixture
def counted(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_layouts, "decoders_of", lambda layout: [Counted] * (layout == "yolox"))

    def save(corners="8, 8, 16, 24", kind=1):
        body = f"""
            corners = Constant<value = float[1,2,4] {{{corners}, {corners}}}>()
            scores = Constant<value = float[1,2] {{0.9, 0.8}}>()
            kinds = Constant<value = int64[1,2] {{{kind}, 0}}>()
            count = Constant<value = int64[1] {{1}}>()"""
        outputs = "float[1,2,4] corners, float[1,2] scores, int64[1,2] kinds, int64[1] count"
        return save_graph(tmp_path / "m.onnx", outputs, body, image="float[1,3,32,32]")

    return save


def test_a_decoder_gets_outputs_of_one_axis_and_labels_may_be_a_file(counted, tmp_path):
    (tmp_path / "names").write_text("cod\neel\n")
    for labels in (tmp_path / "names", str(tmp_path / "names")):
        model = load_model(counted(), layout="yolox", labels=labels)
        [found] = Stream(model).predict(Image.new("RGB", (64, 64)))
        assert [(box.label, box.box) for box in found.boxes] == [("eel", (16, 16, 32, 48))]


@pytest.mark.parametrize(
    ("file", "message"), [({"kind": -1}, "the class -1"), ({"corners": "0, 0, 1, 1"}, "in shares")]
)
def test_boxes_that_cant_be_right_are_refused(counted, file, message):
    with pytest.raises(M2AError, match=message):
        load_model(counted(**file), layout="yolox", labels=["cod", "eel"])


def test_a_file_that_a_layout_fits_is_a_classifier_only_if_it_is_said_to_be(counted):
    with pytest.raises(M2AError, match="give --layout"):
        load_model(counted())
    plain = {"mean": (0, 0, 0), "std": (1, 1, 1)}
    assert load_model(counted(), task="classification", **plain).labels == ["0", "1"]


def test_only_an_onnx_file_has_a_layout():
    with pytest.raises(M2AError, match="layout is for ONNX"):
        load_model(torch.nn.Flatten(), layout="yolox")


def test_a_size_that_nothing_states_is_said_to_be_a_guess(export):
    with pytest.warns(UserWarning, match="640 × 640; give --image-size"):
        load_model(export("yolov5", FREE, **V5))


@pytest.fixture(scope="module")
def yolox(data):
    return load_model(data / "yolox/yolox_nano.onnx", layout="yolox")


def test_a_frames_boxes_dont_depend_on_its_batch(yolox, frames):
    stream = Stream(yolox, method="source", threshold=0.1)
    assert stream.predict(frames) == [stream.predict(frame)[0] for frame in frames]


def test_a_frame_may_come_in_any_form(yolox, frames):
    stream, frame = Stream(yolox, method="source", threshold=0.2), frames[2]
    reversed_view = np.ascontiguousarray(frame[..., ::-1])[..., ::-1]
    read_only = np.frombuffer(frame.tobytes(), np.uint8).reshape(frame.shape)
    assert stream.predict([reversed_view, read_only]) == 2 * stream.predict(frame)
    for roi in (None, (0.1, 0, 0.9, 0.95)):
        found = stream.predict([frame, Image.fromarray(frame)], roi=roi)
        assert_alike(*map(rows_of, found), frame)


def test_a_low_threshold_gets_the_faint_boxes_up_to_a_bound(yolox, export, frames):
    crowd, corner = frames[0], frames[0][:100, :150]
    found = Stream(yolox, method="source", threshold=0).predict([crowd, corner])
    assert 0.001 <= found[1].boxes[-1].confidence < 0.003 < found[0].boxes[-1].confidence < 0.011
    unsuppressed = Stream(load_model(export("rfdetr")), method="source", threshold=0)
    assert len(unsuppressed.predict(crowd)[0].boxes) == 300


def test_the_equaliser_sees_the_frame_without_its_padding(yolox, frames):
    stream = Stream(yolox, min_batch=8)
    stream.predict(frames[2])
    assert stream.state.pending.frames.pixels.shape == (1, 3, 234, 416)


@pytest.mark.parametrize("size", [(1, 1), (4000, 3), (5, 900)])
def test_a_frame_of_any_shape_is_answered(yolox, size):
    assert Stream(yolox).predict(Image.new("RGB", size))[0].boxes == []
