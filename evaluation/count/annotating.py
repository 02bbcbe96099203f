"""The recording again, with its tracks, its places and their running counts."""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from evaluation.count.counting import Counted
from evaluation.count.drawing import LIT, Pen, track_colour
from evaluation.count.video import VideoWriter
from m2a.media.frame import Frame
from m2a.media.video import read_video

LIT_SECONDS = 0.3  # for which a crossing lights up its place
MOST_LISTED = 12  # places


def annotate(counted: Counted, tracks: Path, out: Path) -> None:
    recording, settings, coming = counted.recording, counted.stream.settings, deque(counted.events)
    counts, crossed_at = Counter[tuple[str, str]](), dict[str, float]()
    rate = counted.last.number / counted.last.time if counted.last.time else 1
    with VideoWriter(out, rate) as writer:
        for frame, boxes in recording.with_bar(_with_boxes(counted, tracks), "Drawing"):
            while coming and coming[0].time <= frame.time:
                event = coming.popleft()
                counts[event.place, event.direction] += 1
                crossed_at[event.place] = frame.time
            pen = Pen(frame.image)
            pen.places(
                settings, [n for n, at in crossed_at.items() if frame.time < at + LIT_SECONDS]
            )
            for _, track, left, top, width, height in boxes:
                colour, corners = track_colour(int(track)), [left, top, left + width, top + height]
                pen.draw.rectangle(corners, None, colour, pen.unit)
                name = f"{counted.labels[int(track)]} {track:.0f}"
                pen.text((left, top - 6 - 5 * pen.unit), name, colour)
            listed = counted.places[:MOST_LISTED]
            if lines := [f"{n}: {counts[n, 'in']} in, {counts[n, 'out']} out" for n in listed]:
                pen.text((0, 0), "\n".join(lines), LIT)
            writer.write(frame.image, frame.time)


def _with_boxes(counted: Counted, tracks: Path) -> Iterator[tuple[Frame, list[np.ndarray]]]:
    recording = counted.recording
    with tracks.open() as file:
        groups = groupby(
            (np.array(line.split(",")[:6], float) for line in file), lambda box: box[0]
        )
        number, boxes = next(groups, (0, iter(())))
        for frame in read_video(recording.source, recorded_fps=recording.recorded_fps):
            yield frame, list(boxes) if number == frame.number + 1 else []
            if number == frame.number + 1:
                number, boxes = next(groups, (0, iter(())))
