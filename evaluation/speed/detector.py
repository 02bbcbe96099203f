"""A frozen YOLOX stream in Python, against the bare ONNX Runtime script that it would replace."""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from statistics import median
from typing import Any

import cv2
import numpy as np
import onnxruntime
from PIL import Image

from m2a.cli import errors_as_one_line, positive
from m2a.errors import DataError
from m2a.models.decoders.boxes import FAINT, LEAST_SCORE
from m2a.models.decoders.yolox import YoloX
from m2a.models.hardware import usable_cores
from m2a.models.loading import load_model
from m2a.stream import Stream

SIZES = ((640, 480), (1920, 1080))
PHOTOS = 16
THRESHOLD = 0.5

Found = tuple[int, float, list[float]]  # a class, its score, and left, top, width and height
Contender = Callable[[Any], Sequence[Any]]  # from a frame to its boxes


class BareScript:
    """OpenCV prepares the frame, NumPy decodes, and OpenCV suppresses the boxes that we do."""

    def __init__(
        self,
        file: Path,
        threshold: float = THRESHOLD,
        most_overlap: float = YoloX.most_overlap,
        threads: int = 0,
    ) -> None:
        self.threshold, self.most_overlap = threshold, most_overlap
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or usable_cores()
        cv2.setNumThreads(threads or usable_cores())
        self.session = onnxruntime.InferenceSession(file, options)
        [self.input] = self.session.get_inputs()
        height, width = self.size = self.input.shape[2:]
        grids = ((step, np.ndindex(height // step, width // step)) for step in (8, 16, 32))
        cells = np.array([(x, y, step) for step, grid in grids for y, x in grid], np.float32)
        self.cells, self.strides = cells[:, :2], cells[:, 2:]

    def __call__(self, frame: Any) -> list[Found]:
        if isinstance(frame, bytes):
            return self.boxes(cv2.imdecode(np.frombuffer(frame, np.uint8), 1), is_bgr=True)
        return self.boxes(np.asarray(frame), is_bgr=False)

    def boxes(self, pixels: Any, *, is_bgr: bool) -> list[Found]:
        ratio = min(self.size[0] / pixels.shape[0], self.size[1] / pixels.shape[1])
        height, width = (int(ratio * side) for side in pixels.shape[:2])
        pixels = cv2.resize(pixels, (width, height))
        canvas = np.full((*self.size, 3), 114, np.uint8)
        canvas[:height, :width] = pixels if is_bgr else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        images = np.ascontiguousarray(canvas.transpose(2, 0, 1)[None], np.float32)
        [[rows]] = self.session.run(None, {self.input.name: images})

        centres, sizes = (
            (rows[:, :2] + self.cells) * self.strides,
            np.exp(rows[:, 2:4]) * self.strides,
        )
        boxes = np.hstack([centres - sizes / 2, sizes]) / ratio
        classes = rows[:, 5:].argmax(1)
        scores = rows[:, 4] * rows[np.arange(len(rows)), 5 + classes]
        best = np.flatnonzero(scores >= LEAST_SCORE)
        best = best[np.argsort(-scores[best])[: max(YoloX.most_boxes, (scores >= FAINT).sum())]]
        found: Any = boxes[best], scores[best], classes[best], 0, self.most_overlap
        kept = best[list(cv2.dnn.NMSBoxesBatched(*found))]
        kept = kept[scores[kept] >= self.threshold]
        return list(zip(classes[kept], scores[kept], boxes[kept].tolist(), strict=True))


def measure(file: Path, photos: Path, rounds: int) -> Iterator[dict[str, Any]]:
    """For each size and form of frame, the median milliseconds and the boxes that were found."""
    files = sorted(photos.glob("*.jpg"))[:PHOTOS]
    if not files:
        raise DataError(f"{photos} holds no .jpg files")
    stream = Stream(load_model(file, layout="yolox"), method="source", threshold=THRESHOLD)
    contenders: dict[str, Contender] = {
        "bare": BareScript(file),
        "ours": lambda frame: stream.predict(frame)[0].boxes,
    }
    forms: dict[str, Callable[[Image.Image], Any]] = {
        "array": np.array,
        "Pillow": Image.Image.copy,
        "JPEG": _jpeg,
    }
    for width, height in SIZES:
        images = [Image.open(each).convert("RGB").resize((width, height)) for each in files]
        for form, convert in forms.items():
            timed = _in_turns(contenders, list(map(convert, images)), rounds)
            yield {"frames": f"{width}x{height} {form}", **timed}


def _in_turns(
    contenders: dict[str, Contender], frames: Sequence[Any], rounds: int
) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    results: dict[str, float] = {}
    for _ in range(rounds):
        for name, contender in contenders.items():
            results[f"{name}_boxes"] = 0
            for frame in frames:
                start = time.perf_counter()
                results[f"{name}_boxes"] += len(contender(frame))
                seconds[name].append(time.perf_counter() - start)
    return results | {f"{name}_ms": 1000 * median(each) for name, each in seconds.items()}


def _jpeg(image: Image.Image) -> bytes:
    image.save(file := BytesIO(), "JPEG", quality=85)
    return file.getvalue()


@errors_as_one_line()
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m evaluation.speed.detector", description=__doc__
    )
    parser.add_argument("--model", type=Path, required=True, help="a YOLOX, as it is exported")
    parser.add_argument("--photos", type=Path, required=True, help="a folder of .jpg files")
    parser.add_argument("--rounds", type=positive, default=10, help="(%(default)s)")
    options = parser.parse_args()
    print(f"{usable_cores()} threads")
    for row in measure(options.model, options.photos, options.rounds):
        each = (
            f"{it} {row[f'{it}_ms']:5.1f} ms, {row[f'{it}_boxes']} boxes" for it in ("bare", "ours")
        )
        print(f"{row['frames']:17} {'; '.join(each)}: {row['ours_ms'] / row['bare_ms']:.2f} times")


if __name__ == "__main__":
    main()
