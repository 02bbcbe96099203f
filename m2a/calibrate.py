"""Record the spectrum of a model's clean frames, for the equaliser. They need no labels."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import mode

from m2a.cli import plain_console
from m2a.data.box_layouts import described_folder
from m2a.data.files import Note, find_images, note_left_out
from m2a.data.layouts import images_and_masks
from m2a.data.samples import listed_images
from m2a.errors import DataError, ImageError
from m2a.images import read_image
from m2a.models.arguments import add_model_arguments, model_arguments
from m2a.models.calibration import FILE, MOST_FRAMES, Calibration
from m2a.models.loading import prepare_checkpoint
from m2a.models.preprocessing import Preprocessing

FEW_FRAMES = 64


def main() -> None:
    parser = argparse.ArgumentParser(prog="m2a calibrate", description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder of clean images at any depth, or a CSV or COCO JSON")
    add("--out", type=Path, help=f"the file to write; by default {FILE} in the model's folder")
    add("--overwrite", action="store_true", help="replace an existing calibration")
    add_model_arguments(parser, serving=False)
    run(parser.parse_args())


def run(options: argparse.Namespace) -> None:
    console, folder = plain_console(), Path(options.model)
    beside_model = folder.is_dir() and not options.weights and not options.out
    out = folder / FILE if beside_model else options.out or Path(FILE)
    if out.is_dir():
        raise DataError(f"{out} is a folder; name a file, such as --out {out / FILE}")
    if out.exists() and not options.overwrite:
        raise DataError(f"{out} exists; choose another --out, or pass --overwrite")
    paths = _clean_images(options.data)
    preprocessing = prepare_checkpoint(options.model, **model_arguments(options)).preprocessing
    calibration = calibrate(paths, preprocessing, console.print)
    out.parent.mkdir(parents=True, exist_ok=True)
    calibration.write(out)
    if calibration.frames < FEW_FRAMES:
        console.print(
            f"That is few frames. {FEW_FRAMES} or more varied ones give a steadier result."
        )
    use = (
        "A server takes it up when it starts."
        if beside_model
        else f"Serve with --calibration {out}"
    )
    console.print(f"Wrote {out} from {calibration.frames} frames. {use}")


def calibrate(paths: Sequence[Path], preprocessing: Preprocessing, note: Note) -> Calibration:
    """From an even sample of the images."""
    count, frames, unreadable = min(len(paths), MOST_FRAMES), [], []
    for path in (paths[place * len(paths) // count] for place in range(count)):
        try:
            frames.append(
                preprocessing.frame(read_image(path, least_side=preprocessing.least_side))
            )
        except ImageError:
            unreadable.append(path)
    note_left_out(unreadable, "can't be read", note)
    sizes = [(frame.shape[1], frame.shape[2]) for frame in frames]  # a detector's may differ
    return Calibration.measure(frames, mode(sizes or [preprocessing.size]))


def _clean_images(data: Path) -> list[Path]:
    if not data.exists():
        raise DataError(f"{data} doesn't exist")
    data = described_folder(data)
    paths = listed_images(data) if data.is_file() else _images_but_masks(data)
    if not paths:
        raise DataError(f"{data} holds no images")
    return paths


def _images_but_masks(data: Path) -> list[Path]:
    """Masks are images too, but their spectrum is nothing like a frame's."""
    pairs = filter(None, map(images_and_masks, [data, *filter(Path.is_dir, data.iterdir())]))
    masks = [folder for _, folder in pairs]
    return [p for p in find_images(data) if not any(map(p.is_relative_to, masks))]
