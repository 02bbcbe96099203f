"""One pass over a recording. Events and tracks are written as they come."""

import csv
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, TypeVar

from PIL import Image
from rich.progress import Progress

from evaluation.count.tracks import TrackWriter
from m2a.cli import plain_console
from m2a.data.tables import no_formula
from m2a.errors import DataError, M2AError
from m2a.media.frame import Frame
from m2a.media.video import open_video
from m2a.media.video.addresses import without_secrets
from m2a.media.video.trust import Trust
from m2a.results import Crossing
from m2a.stream import Stream
from m2a.tracking.periods import edges_of
from m2a.tracking.table import Row, Table, as_csv
from m2a.tracking.tally import Tally

T = TypeVar("T")

EVENT_COLUMNS = "time", "frame", "place", "direction", "label", "track", "stayed_seconds", "id"
TRAIL_POINTS = 10_000  # for the report's picture


@dataclass(frozen=True)
class Recording:
    source: str
    recorded_fps: float | None = None
    start: datetime | None = None
    seconds: float = 0  # if it states them

    @classmethod
    def at(cls, source: str, recorded_fps: float | None, start: datetime | None) -> Self:
        reading = open_video(source, None, recorded_fps, Trust())
        if reading.live:
            raise DataError(f"{without_secrets(source)} is live; count it with `m2a feed`")
        return cls(source, recorded_fps, start, 0 if recorded_fps else reading.seconds)

    @property
    def name(self) -> str:
        return Path(without_secrets(self.source)).name

    @property
    def origin(self) -> float:
        return self.start.timestamp() if self.start else 0

    def clock(self, seconds: float) -> str | float:
        if not self.start:
            return round(seconds, 3)
        moment = datetime.fromtimestamp(self.origin + seconds, self.start.tzinfo)
        return moment.isoformat(timespec="milliseconds")

    def with_bar(self, steps: Iterable[tuple[Frame, T]], doing: str) -> Iterator[tuple[Frame, T]]:
        console = plain_console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
            task = bar.add_task(doing, total=self.seconds or None)
            for step in steps:
                yield step
                bar.update(task, completed=step[0].time)


@dataclass
class Counted:
    stream: Stream
    recording: Recording
    fps: float | None  # with it, the video may go on after the last frame that was taken
    picture: Image.Image = field(init=False)  # the first
    last: Frame = field(init=False)
    detected_frames: int = 0
    seconds_taken: float = 0
    failure: BaseException | None = None  # that ended it early
    tally: Tally = field(default_factory=Tally)
    stays: defaultdict[str, Counter[float]] = field(default_factory=lambda: defaultdict(Counter))
    trails: defaultdict[int, list[tuple[float, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # Only for an annotated video:
    events: list[Crossing] = field(default_factory=list)
    labels: dict[int, str] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return self.last.number + 1

    @property
    def places(self) -> list[str]:
        return self.stream.settings.place_names

    def table(self, every: int | None) -> Table:
        origin, start = self.recording.origin, self.recording.start
        zone = (start and start.tzinfo) or UTC
        table = Table(edges_of(origin, origin + self.last.time + 1, every, zone))
        for number, day in self.tally.by_day().items():
            table.add(number, day)
        return table

    def write_counts(self, path: Path, every: int | None) -> None:
        start, first = self.recording.start, 0 if every else Row._fields.index("place")
        rows = self.table(every).rows(self.places, start.tzinfo if start else None)
        path.write_bytes(as_csv(Row._fields[first:], (row[first:] for row in rows)).encode())

    def note(self, frame: Frame, events: list[Crossing]) -> None:
        origin = self.recording.origin
        if not self.detected_frames:
            self.picture = frame.image
        watched = ((origin + start, origin + end) for start, end in self.stream.watched)
        self.tally.add((replace(e, time=origin + e.time) for e in events), watched)
        self.last, self.detected_frames = frame, self.detected_frames + 1
        for event in events:
            if event.stayed_seconds is not None:
                self.stays[event.place][float(f"{event.stayed_seconds:.3g}")] += 1


def count(
    stream: Stream, recording: Recording, folder: Path, fps: float | None, for_video: bool = False
) -> Counted:
    """What came before a cut, damage or Ctrl-C is kept."""
    counted, started, points = Counted(stream, recording, fps), time.perf_counter(), 0
    steps = stream.follow(recording.source, fps, recorded_fps=recording.recorded_fps)
    is_ascii = "".join(
        [*counted.places, *stream.model.labels, *stream.state.labelled_part.memory.labels]
    ).isascii()
    with (
        open(folder / "events.csv", "w", encoding="ascii" if is_ascii else "utf-8-sig") as file,
        TrackWriter(folder / "tracks.txt") as tracks,
    ):
        (events := csv.writer(file)).writerow(EVENT_COLUMNS)
        try:
            for frame, found in recording.with_bar(steps, "Counting"):
                counted.note(frame, found.events)
                tracks.add(frame, boxes := [box for box in found.boxes if box.track])
                for e in found.events:
                    what = no_formula(e.place), e.direction, no_formula(e.label), e.track
                    when = recording.clock(e.time), frame.number + 1
                    events.writerow([*when, *what, e.stayed_seconds, e.id])
                if (points := points + len(boxes)) < TRAIL_POINTS:
                    for box in boxes:
                        left, top, right, bottom = box.box
                        counted.trails[box.track].append(((left + right) / 2, (top + bottom) / 2))
                if for_video:
                    counted.events += found.events
                    counted.labels |= {box.track: box.label for box in boxes}
        except (M2AError, KeyboardInterrupt) as error:
            if not counted.detected_frames:
                raise
            counted.failure = error
    counted.seconds_taken = time.perf_counter() - started
    return counted
