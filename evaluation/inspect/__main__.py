"""Draw masked views, spectra, activation maps, features and the least confident frames."""

import argparse
from dataclasses import replace
from pathlib import Path

from evaluation.benchmarks.base import Selection
from evaluation.benchmarks.folder import read_folder
from evaluation.box_truth import is_detector
from evaluation.corruptions import CLEAN, CORRUPTIONS
from evaluation.inspect.subject import Subject
from evaluation.tag_truth import is_multi_label
from m2a import Stream, load_model
from m2a.cli import commas, errors_as_one_line, positive
from m2a.data.archives import unpacking
from m2a.errors import DataError
from m2a.models.arguments import add_model_arguments, model_arguments

FEWEST_SAMPLES = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="m2a inspect", description=__doc__)
    add_model_arguments(parser)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="clean labelled images, to be corrupted")
    add(
        "--corruptions", type=commas, default=CORRUPTIONS, help="a,b; the first is drawn most (all)"
    )
    add("--severity", type=int, choices=range(1, 6), default=5, help="(%(default)s)")
    add("--samples", type=positive, default=200, help="images (%(default)s)")
    add("--out", type=Path, default=Path("results/inspect"), help="folder to write (%(default)s)")
    options = parser.parse_args()
    options.corruptions = list(dict.fromkeys(name.lower() for name in options.corruptions))
    if unknown := [name for name in options.corruptions or [""] if name not in CORRUPTIONS]:
        parser.error(f"--corruptions has no {unknown[0]!r}; there are {', '.join(CORRUPTIONS)}")
    return options


@errors_as_one_line()
def main() -> None:
    options = parse_arguments()
    with unpacking(options.data) as options.data:
        _inspect(options)


def _inspect(options: argparse.Namespace) -> None:
    try:
        from evaluation.charts import chart_style
        from evaluation.inspect import answers, masking
    except ImportError as error:
        raise DataError(f"inspect needs the `evaluation` extra: {error}") from error

    stream = Stream(load_model(options.model, **model_arguments(options)))
    if is_detector({"task": stream.model.task.name}):
        raise DataError(
            "inspect doesn't draw boxes; `m2a replay folder` saves a detector's overlays"
        )
    if options.snapshot:
        stream.restore(options.snapshot)
    names, labels = [CLEAN, *options.corruptions], stream.model.labels
    selection = Selection(options.data, names, options.severity, labels, options.samples)
    has_tags = is_multi_label({"task": stream.model.task.name})
    reading = read_folder(replace(selection, multi_label=has_tags))
    if len(reading.domains[0].frames) < FEWEST_SAMPLES:
        raise DataError(f"the figures need at least {FEWEST_SAMPLES} images")
    subject = Subject(stream.model, stream.state, {d.name: d.frames for d in reading.domains})
    drawings = [masking.views, masking.spectra, masking.radial_spectra, masking.removed_shares]
    if stream.model.task.one_class_per_frame:
        drawings += [answers.activation_maps, answers.features, answers.least_confident]
    options.out.mkdir(parents=True, exist_ok=True)
    for draw in drawings:
        with chart_style():
            draw(subject).savefig(path := options.out / f"{draw.__name__}.png")
        print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    main()
