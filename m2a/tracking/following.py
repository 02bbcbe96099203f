"""From a batch's logits to its tracked boxes and crossings, whatever order its frames come in."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from m2a.frames import Frames
from m2a.media.framing import Framing
from m2a.models.model import Model
from m2a.results import Crossing, Detection, Detections, Reporting
from m2a.teaching.examples import key_of
from m2a.tracking.colours import colours_of
from m2a.tracking.places import IN, Crossed
from m2a.tracking.rate import next_frame_seconds
from m2a.tracking.tally import Span
from m2a.tracking.tracker import Tracker
from m2a.tracking.tracks import LEAST_SIDE, Sightings

FAINT = 0.1  # a box from this confidence up may continue a track
LATE_SECONDS = 2  # a frame that is later than this shows that the clock has jumped back
WATCHED_GAP = 10  # seconds; a longer one between two frames is an outage
PRESENT_SECONDS = 1  # a hidden thing is still in its zone for so long
CLOCK_JUMPED = "the frames' clock has jumped back, so their tracks have ended; counting goes on"

Present = dict[str, dict[int, str]]  # the label of each track in each zone


@dataclass
class Followed:
    results: list[Detections]
    events: list[Crossing] = field(default_factory=list)
    watched: list[Span] = field(default_factory=list)
    warning: str = ""
    present: list[Present] = field(default_factory=list)  # for each frame


def follow(
    model: Model,
    tracker: Tracker,
    frames: Frames,
    logits: Tensor,
    reporting: Reporting,
    blind: Sequence[bool],
) -> tuple[Followed, Tracker]:
    """The time before a frame that is `blind` doesn't count as watched."""
    followed, keys = Followed([Detections([], {})] * len(frames)), _keys(frames)
    followed.present = [{}] * len(frames)
    known = set(tracker.recent.tolist())
    for row in sorted(range(len(frames)), key=frames.times.__getitem__):
        found, boxes = _sight(model, frames, row, logits[row], reporting)
        time, key = frames.times[row], keys[row]
        last, events = tracker.clock.time if tracker.frames else time, []
        if key not in known and time < last - LATE_SECONDS:
            tracker, last, followed.warning = tracker.without_tracks(), time, CLOCK_JUMPED
        if key in known or (time < last and frames.are_timed):
            rows = tracker.recognise(boxes, time)
        else:
            if 0 < time - last <= WATCHED_GAP and not blind[row]:
                followed.watched.append((last, time))
            tracker, rows, crossed = tracker.remembering(key).step(boxes, time, frames.are_timed)
            events = [_event(model, *each, key, time) for each in crossed]
        followed.events += events
        result, followed.present[row] = _result(model, tracker, found, boxes, rows)
        followed.results[row] = replace(result, events=events)
    return followed, tracker


def _keys(frames: Frames) -> list[int]:
    """By which a frame is known when it is sent again.

    A batch without times of its own gets a new time then, so it is known by its pictures alone.
    """
    sums = [zlib.crc32(each[1, ::2].tobytes()) for each in frames.pixels.numpy()]
    if not frames.are_timed and len(set(sums)) > 1:
        return [digest(sums, row) for row in range(len(sums))]
    return [digest(*each) for each in zip(sums, map(float, frames.times), strict=True)]


def digest(*values: object) -> int:
    return key_of(repr(values).encode())


def _sight(
    model: Model, frames: Frames, row: int, logits: Tensor, reporting: Reporting
) -> tuple[list[Detection], Sightings]:
    framing, usual, own = frames.framings[row], reporting.threshold or 0, reporting.class_thresholds
    lowered = {name: min(value, FAINT) for name, value in own.items()}
    faint = replace(
        reporting, threshold=min(usual, FAINT), class_thresholds=lowered, suppresses=True
    )
    found: list[Detection] = model.task.read(logits, model.labels, framing, faint, 1).boxes
    corners, width = np.array([box.box for box in found]).reshape(-1, 4), framing.size[0]
    seen = (corners - framing.origin * 2) / (framing.seen_size * 2)
    return found, Sightings(
        centres=(corners[:, :2] + corners[:, 2:]) / 2 / width,
        sides=np.maximum((corners[:, 2:] - corners[:, :2]) / width, LEAST_SIDE),
        confidences=np.array([box.confidence for box in found]),
        classes=np.array([box.index for box in found], int),
        are_sure=np.array(
            [np.float32(b.confidence) >= own.get(b.label, usual) for b in found], bool
        ),
        colours=colours_of(frames.pixels.numpy()[row], seen),
        extent=np.divide(framing.size, width),
        view=_view(framing) / width,
    )


def _view(framing: Framing) -> np.ndarray:
    return np.reshape(framing.region or (0, 0, *framing.size), (2, 2))


def _event(model: Model, track: np.void, crossed: Crossed, key: int, time: float) -> Crossing:
    number, (_, place, direction, stayed) = int(track["number"]), crossed
    name = f"{digest(key, time, number, place):012x}{key & 0xFFFF:04x}"
    label = model.labels[track["votes"].argmax()]
    return Crossing(name, place, direction, label, number, time, stayed)


def _result(
    model: Model, tracker: Tracker, found: Sequence[Detection], boxes: Sightings, rows: np.ndarray
) -> tuple[Detections, Present]:
    tracks, zones = tracker.tracks, tracker.places.zone_columns
    classes, inside = tracks["votes"].argmax(1).tolist(), tracks["side"] == IN
    stays, reported = (tracker.clock.time - tracks["entered"]).round(3), []
    for box, row, is_sure in zip(found, rows.tolist(), boxes.are_sure, strict=True):
        if is_sure and row >= 0:
            own = {name: float(stays[row, column]) for column, name in zones if inside[row, column]}
            label, number = model.labels[classes[row]], int(tracks["number"][row])
            reported.append(Detection(label, classes[row], box.confidence, box.box, number, own))
        elif is_sure:
            reported.append(box)
    is_present = tracks["is_confirmed"] & (tracker.time - tracks["seen"] <= PRESENT_SECONDS)
    is_present[rows[boxes.are_sure & (rows >= 0)]] = True

    def within(column: int) -> dict[int, str]:
        own = np.flatnonzero(is_present & inside[:, column])
        return {int(tracks["number"][row]): model.labels[classes[row]] for row in own}

    present = {name: within(column) for column, name in zones}
    result = Detections(
        reported,
        dict(Counter(box.label for box in reported)),
        zones={name: dict(Counter(labels.values())) for name, labels in present.items()},
        next_frame_seconds=next_frame_seconds(tracker, boxes.extent),
    )
    return result, present
