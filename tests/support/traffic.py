"""Coloured squares that move over a grey street, and a detector that finds one of each colour."""

import numpy as np
import onnx
import onnx.parser
from PIL import Image

from m2a import Frame
from m2a.media import encode_png

LABELS = ["red", "green", "blue"]
SPECIES = ["snapper", "wrasse", "tang"]
WIDTH, HEIGHT, SIDE = 160, 120, 16
GATE = {"gate": [[0.5, 1], [0.5, 0]]}
PEN = {"pen": [[0.3, 0.2], [0.7, 0.2], [0.7, 0.8], [0.3, 0.8]]}
STREET = np.random.default_rng(0).integers(60, 160, (12, 16), np.uint8).repeat(10, 0).repeat(10, 1)
GRAPH = """
<ir_version: 9, opset_import: ["": 17]>
g (float[1,3,160,160] images) => (float[1,300,6] output0) {
    least = Constant<value=float {0.3}>() sure = Constant<value=float {0.9}>()
    one = Constant<value=int64 {1}>() class = Constant<value=float[1,3,1] {0, 1, 2}>()
    grey = ReduceMean<axes=[1]>(images) lead = Sub(images, grey)
    is_own = Greater(lead, least) own = Cast<to=1>(is_own)
    across = ReduceMax<axes=[2], keepdims=0>(own) down = ReduceMax<axes=[3], keepdims=0>(own)
    left = ArgMax<axis=2>(across) last_x = ArgMax<axis=2, select_last_index=1>(across)
    top = ArgMax<axis=2>(down) last_y = ArgMax<axis=2, select_last_index=1>(down)
    right = Add(last_x, one) bottom = Add(last_y, one)
    edges = Concat<axis=2>(left, top, right, bottom) corners = Cast<to=1>(edges)
    found = ReduceMax<axes=[2]>(down) score = Mul(found, sure)
    rows = Concat<axis=2>(corners, score, class)
    rest = Constant<value=int64[6] {0, 0, 0, 0, 297, 0}>() output0 = Pad(rows, rest)
}"""
NAMER = """
<ir_version: 9, opset_import: ["": 17]>
g (float[n,3,32,32] images) => (float[n,3] output0) {
    weights = Constant<value=float[3,3] {5, 0, 0, 0, 5, 0, 0, 0, 5}>()
    pooled = GlobalAveragePool(images) flat = Flatten(pooled)
    logits = MatMul(flat, weights) output0 = Softmax(logits)
}"""


def save_detector(folder):
    return _save(GRAPH, folder / "squares.onnx", LABELS, task="detect", end2end="True")


def save_namer(folder):
    """A classifier with a species for each colour."""
    return _save(NAMER, folder / "namer.onnx", SPECIES, task="classify", imgsz="[32, 32]")


def _save(graph, path, labels, **metadata):
    model = onnx.parser.parse_model(graph)
    onnx.helper.set_model_props(model, {"names": str(dict(enumerate(labels))), **metadata})
    onnx.save(model, path)
    return path


def street(**centres):
    """Each colour's x, or its x and y, as shares."""
    pixels = np.stack([STREET] * 3, 2)
    for colour, centre in centres.items():
        x, y = centre if isinstance(centre, tuple) else (centre, 0.3 + 0.2 * LABELS.index(colour))
        left, top = round(x * WIDTH - SIDE / 2), round(y * HEIGHT - SIDE / 2)
        rows, columns = (slice(max(edge, 0), max(edge + SIDE, 0)) for edge in (top, left))
        pixels[rows, columns] = 255 * (np.array(LABELS) == colour)
    return Image.fromarray(pixels)


def walk(start=0, first=0.1, last=0.9, colour="red", steps=11):
    """Five frames a second."""
    places = np.linspace(first, last, steps).tolist()
    return [Frame(street(**{colour: x}), start + n / 5) for n, x in enumerate(places)]


def send(stream, frames, **query):
    """The reply's predictions."""
    times = ",".join(str(frame.time) for frame in frames)
    reply = stream.predict([encode_png(frame.image) for frame in frames], times=times, **query)
    return reply["predictions"]


def totals(rows):
    return {
        (r["place"], r["direction"], r["label"]): int(r["count"]) for r in rows if int(r["count"])
    }
