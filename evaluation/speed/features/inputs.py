"""Generated models and frames. The networks do next to nothing, so that our own code shows."""

from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from evaluation.speed.subject import picture
from m2a.media import encode_png
from m2a.models.checkpoint import Checkpoint
from m2a.models.networks import architecture_of
from m2a.models.preprocessing import Preprocessing

CLASSES = ["red", "green", "blue"]
SMALL = (32, 32)
STREET_SIDE, CROSSING_FRAMES, FPS = 160, 50, 5
DARKEST, BRIGHTEST = 0.2, 0.8  # of a street's red
# Each box has moved right by as much as the frame is red, and comes in again at the left.
DETECTOR = """
<ir_version: 9, opset_import: ["": 17]>
street (float[1,3,{side},{side}] images) => (float[1,{objects},6] output0) {{
    colour = ReduceMean<axes=[2, 3]>(images)
    moves = Mul(colour, pace) move = ReduceSum<keepdims=0>(moves)
    moved = Add(starts, move) lefts = Mod<fmod=1>(moved, width)
    shifts = Mul(lefts, sideways) output0 = Add(rows, shifts)
}}"""


@cache
def classifier(folder: Path) -> Path:
    torch.manual_seed(0)
    task, architecture = "classification", "vit_tiny_patch16_224"
    shape = {"img_size": list(SMALL), "patch_size": 16, "embed_dim": 96, "depth": 2}
    network = architecture_of(task).build(architecture, shape, len(CLASSES)).eval()
    preprocessing = Preprocessing(SMALL, (0.5,) * 3, (0.25,) * 3)
    (path := folder / "classifier").mkdir()
    Checkpoint("small", task, CLASSES, preprocessing, network, architecture, shape).save(path)
    return path


def labelled(count: int) -> tuple[list[Image.Image], list[str]]:
    """Each picture's class is its strongest colour."""
    pictures = [picture(number, SMALL) for number in range(count)]
    return pictures, [CLASSES[np.asarray(each).mean((0, 1)).argmax()] for each in pictures]


@cache
def class_folders(folder: Path, count: int) -> Path:
    root = folder / f"{count} images"
    for number in range(count):
        (own := root / CLASSES[number % len(CLASSES)]).mkdir(parents=True, exist_ok=True)
        (own / f"{number}.png").write_bytes(encode_png(picture(number, SMALL)))
    return root


def photograph(pixels: int) -> Image.Image:
    """At 16:9, with a sensor's noise, since that sets the time to compress it."""
    height = round((pixels * 9 / 16) ** 0.5)
    smooth = np.asarray(picture(0, (height, pixels // height)))
    return Image.fromarray(smooth ^ np.random.default_rng(0).integers(0, 8, smooth.shape, np.uint8))


@cache
def detector(folder: Path, objects: int) -> Path:
    """It finds so many things in each `street` frame, spread evenly and none overlapping."""
    import onnx.parser

    lanes = int(np.ceil(objects**0.5))
    gap, (column, lane) = STREET_SIDE / lanes, np.divmod(np.arange(objects), lanes)
    side, width = gap / 2, STREET_SIDE - gap / 2
    rows = [[0, n * gap, side, n * gap + side, 0.9, n % len(CLASSES)] for n in lane]
    constants = {
        "pace": np.reshape([width / (BRIGHTEST - DARKEST), 0, 0], (1, 3, 1, 1)),
        "starts": ((column + lane / lanes) * width / lanes)[None, :, None],
        "width": width,
        "sideways": [1, 0, 1, 0, 0, 0],
        "rows": [rows],
    }
    model = onnx.parser.parse_model(DETECTOR.format(side=STREET_SIDE, objects=objects))
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, "f4"), name))
    metadata = {"names": str(dict(enumerate(CLASSES))), "task": "detect", "end2end": "True"}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, path := folder / f"{objects} objects.onnx")
    return path


def street(number: int) -> Image.Image:
    pixels = np.array(picture(0, (STREET_SIDE, STREET_SIDE)))
    pixels[..., 0] = 255 * np.interp(number / CROSSING_FRAMES % 1, (0, 1), (DARKEST, BRIGHTEST))
    return Image.fromarray(pixels)


@cache
def recording(folder: Path, frames: int) -> Path:
    import av

    with av.open(path := folder / f"{frames} frames.mp4", "w") as file:
        video = file.add_stream("mpeg4", FPS)
        video.width = video.height = STREET_SIDE
        for number in range(frames):
            file.mux(video.encode(av.VideoFrame.from_ndarray(np.asarray(street(number)))))
        file.mux(video.encode())
    return path
