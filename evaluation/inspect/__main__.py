"""`m2a inspect`, from its flags to its files."""

from pathlib import Path

from pydantic import Field, PositiveInt

from evaluation.benchmarks.folder import Selection, read_folder
from evaluation.corruptions import CLEAN, CORRUPTIONS
from evaluation.inspect.subject import Subject
from evaluation.scoring import scorer_for
from m2a import Stream, load_model
from m2a.cli import commas, errors_as_one_line, parse_options
from m2a.data.archives import unpacking
from m2a.errors import DataError
from m2a.train.options import SnapshotCommand

FEWEST_SAMPLES = 5


class Options(SnapshotCommand, cli_prog_name="m2a inspect"):
    """Draw masked views, spectra, activation maps, features and the least confident frames."""

    data: Path = Field(description="clean labelled images, to be corrupted")
    corruptions: str | None = Field(None, description="a,b, or else all; the first is drawn most")
    severity: int = Field(5, ge=1, le=5, description="from 1 to 5")
    samples: PositiveInt = Field(200, description="images")
    out: Path = Field(Path("results/inspect"), description="folder to write")


@errors_as_one_line()
def main() -> None:
    options = parse_options(Options)
    corruptions = commas((options.corruptions or "").lower()) or CORRUPTIONS
    if unknown := [name for name in corruptions if name not in CORRUPTIONS]:
        raise DataError(f"--corruptions has no {unknown[0]!r}; there are {', '.join(CORRUPTIONS)}")
    with unpacking(options.data) as options.data:
        _inspect(options, [CLEAN, *corruptions])


def _inspect(options: Options, corruptions: list[str]) -> None:
    try:
        from evaluation.charts import chart_style
        from evaluation.inspect import answers, masking
    except ImportError as error:
        raise DataError(f"inspect needs the `evaluation` extra: {error}") from error

    stream = Stream(model := load_model(options.model, **options.model_arguments()))
    if model.task.gives == "boxes":
        raise DataError("inspect doesn't draw boxes; `m2a replay folder` saves overlays of them")
    if options.snapshot:
        stream.restore(options.snapshot)
    scorer = scorer_for({"task": model.task.name, "labels": model.labels})
    reading = read_folder(
        Selection(options.data, corruptions, options.severity, scorer, options.samples)
    )
    if len(reading.domains[0].frames) < FEWEST_SAMPLES:
        raise DataError(f"the figures need at least {FEWEST_SAMPLES} images")
    subject = Subject(model, stream.state, {d.name: d.frames for d in reading.domains})
    drawings = [masking.views, masking.spectra, masking.radial_spectra, masking.removed_shares]
    if model.task.one_class_per_frame:
        drawings += [answers.activation_maps, answers.features, answers.least_confident]
    options.out.mkdir(parents=True, exist_ok=True)
    for draw in drawings:
        with chart_style():
            draw(subject).savefig(path := options.out / f"{draw.__name__}.png")
        print(f"Wrote {path}", flush=True)


if __name__ == "__main__":
    main()
