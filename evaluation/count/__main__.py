"""`m2a count`: its flags, and the order of its work."""

import sys
import warnings
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from pydantic_settings import CliPositionalArg

from m2a.cli import errors_as_one_line, parse_options, plain_console
from m2a.data.mot import read_tracks
from m2a.errors import DataError
from m2a.models.arguments import REPEATED_FLAGS, NamedOptions
from m2a.models.hardware import keep_freed_memory
from m2a.settings import Settings
from m2a.settings_text import FROM_TEXT
from m2a.stream import Stream
from m2a.tracking.periods import LONGEST_PERIOD, read_time, time_zone
from m2a.train.files import filling
from m2a.train.options import ModelCommand

FILES = "counts.csv", "events.csv", "tracks.txt", "report.html", "annotated.mp4"
REPEATED = {"line": ";", "zone": ";", "ignore": ";", "classes": ","}  # with what joins them

Rate = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Options(ModelCommand, NamedOptions, cli_prog_name="m2a count"):
    """Count what crosses lines and zones in a recording.

    Points are shares of the frame, from 0 to 1. --line, --zone and --ignore may be repeated.
    """

    source: CliPositionalArg[str] = Field(description="a video file, or a folder of images")
    model: str = Field(description="a detector: a .onnx file, a Hugging Face id or a folder")
    line: str | None = Field(None, description="NAME=x,y,x,y; `in` crosses from its left to right")
    zone: str | None = Field(None, description="NAME=x,y,x,y,x,y…")
    ignore: str | None = Field(None, description="x,y,x,y,x,y…, an area in which nothing is found")
    classes: str | None = Field(None, description="what to count, such as person,car; else all")
    threshold: float | None = Field(None, description="the confidence that begins a track")
    class_thresholds: str | None = Field(None, description="such as person=0.6,car=0.3")
    roi: str | None = Field(None, description="the part to look at: left,top,right,bottom")
    fps: Rate | None = Field(None, description="frames taken a second; 0 is all; else as needed")
    recorded_fps: Rate | None = Field(None, description="its true rate, if timestamps don't tell")
    start: str | None = Field(None, description="when it began, such as 2027-01-31T08:00")
    timezone: str | None = Field(None, description="of --start; else this machine's")
    every: int | None = Field(None, ge=1, le=LONGEST_PERIOD, description="seconds in a period")
    truth: Path | None = Field(None, description="true tracks in MOTChallenge's layout, to score")
    annotate: bool = Field(False, description="also write the video with its tracks and counts")
    out: Path = Field(Path("counted"), description="the folder to write")
    overwrite: bool = Field(False, description="replace the results in --out")

    def settings(self) -> dict[str, Any]:
        texts = self.model_dump(include={"classes", "class_thresholds", "roi", "ignore"})
        texts |= {"lines": self.line, "zones": self.zone}
        found = {name: FROM_TEXT[name].parse(text) for name, text in texts.items() if text}
        return found | self.model_dump(include={"threshold"}, exclude_none=True)

    def clock(self) -> datetime | None:
        zone = time_zone(self.timezone) if self.timezone else None
        if not self.start:
            return None
        start = read_time("--start", self.start, zone)
        return start.astimezone(zone or start.tzinfo)


@errors_as_one_line()
def main() -> None:
    options, say = parse_options(Options, REPEATED | REPEATED_FLAGS), plain_console().print
    if missing := [
        name for name in ("av", "jinja2", "matplotlib", "trackers") if not find_spec(name)
    ]:
        raise DataError(f"count needs the `count` extra: {missing[0]} isn't installed")
    from evaluation.count import annotating, counting, report, scoring

    # All that can be wrong is found before the model is loaded.
    Settings(**(settings := options.settings()))
    start, truth = options.clock(), options.truth and read_tracks(options.truth)
    recording = counting.Recording.at(options.source, options.recorded_fps, start)
    earlier = [path for name in FILES if (path := options.out / name).exists()]
    if earlier and not options.overwrite:
        raise DataError(f"{earlier[0]} exists; choose another --out, or pass --overwrite")
    if any(path.resolve() == Path(options.source).resolve() for path in earlier):
        raise DataError(f"{options.source} would be replaced; choose another --out")
    if Path(options.source).is_dir() and not (options.recorded_fps or options.fps):
        say("A folder has no timestamps, so it is taken as one frame a second; see --recorded-fps.")

    keep_freed_memory()
    stream = Stream(options.load_pair(), **settings, tracking="on")
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
    with filling(options.out) as folder:
        counted = counting.count(stream, recording, folder, options.fps, options.annotate)
        failure = counted.failure
        try:
            counted.write_counts(folder / "counts.csv", options.every)
        except DataError as error:  # too many rows, which mustn't cost the rest
            counted.write_counts(folder / "counts.csv", None)
            failure = DataError(f"counts.csv has only the totals, since with --every {error}")
        score = scoring.score(counted, folder / "tracks.txt", truth) if truth else None
        (folder / "report.html").write_text(report.page(counted, score), "utf-8")
        for path in earlier:
            path.unlink()
    say(report.summary(counted, score))
    if options.annotate and not counted.failure:
        with filling(options.out) as folder:
            annotating.annotate(counted, options.out / "tracks.txt", folder / "annotated.mp4")
    say(f"Wrote {options.out / 'report.html'}, with the counts, events and tracks beside it.")
    if failure:
        raise failure


if __name__ == "__main__":
    main()
