"""A stream's tracks, as a value, and the step from one frame to the next."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.stored import NOT_STORED, Record, Stored, validate
from m2a.tracking import matching
from m2a.tracking.clock import LONGEST_GAP, Clock
from m2a.tracking.edges import have_come_in, have_ended
from m2a.tracking.matching import Forecast
from m2a.tracking.places import Crossed, Places
from m2a.tracking.tracks import LEAST_SIDE, Sightings, no_tracks, sizes_of

MOST_TRACKS = 1000
LONGEST_STEP = 0.75  # seconds between the frames that it asks for
RECENT_FRAMES = 256  # that are known again; a request takes as many by default

SURE_BOXES, SURE_SECONDS = 2, 0.2  # confirm a track; only then does it count
OUTAGE_SECONDS, OUTAGE_STEPS = 7, 3  # a gap between frames that is longer than both
MOST_COVERED = 0.6  # of a new track's box; with more, it is taken for part of a known thing
PACE_SECONDS = 100  # of tracks, over which the scene's pace is averaged


class Step(NamedTuple):
    tracker: "Tracker"
    rows: np.ndarray  # of each box's track, or -1
    crossed: list[tuple[np.void, Crossed]]  # each with its track


@dataclass(frozen=True)
class Tracker(Stored):
    tracks: np.ndarray
    places: Places = field(metadata=NOT_STORED)
    frames: int = 0
    time: float = 0.0  # seconds from the first frame to the latest
    clock: Clock = Clock()
    last_number: int = 0
    pace: tuple[float, ...] = (1.5, 1.5)  # as in `matching.py`
    paced_seconds: float = 1.0  # that are behind it
    recent: Tensor = torch.empty(0, dtype=torch.int64)  # keys of the last frames

    @classmethod
    def start(cls, classes: int, places: Places) -> Self:
        return cls(no_tracks(classes, len(places.all)), places)

    def with_places(self, places: Places) -> Self:
        """A track keeps its side of each place that is as it was."""
        if places.all == self.places.all:
            return self
        like = no_tracks(self.tracks["votes"].shape[1], len(places.all))
        tracks, columns = np.zeros(len(self.tracks), like.dtype), places.columns_in(self.places)
        tracks["entered"] = self.clock.time
        for name in like.dtype.names or ():
            if name in ("side", "was_clear", "went_round", "entered"):
                tracks[name][:, list(columns)] = self.tracks[name][:, list(columns.values())]
            else:
                tracks[name] = self.tracks[name]
        return replace(self, tracks=tracks, places=places)

    def without_tracks(self) -> Self:
        """Their numbers aren't given out again."""
        return replace(self, tracks=self.tracks[:0].copy(), frames=0)

    def remembering(self, key: int) -> Self:
        recent = np.append(self.recent.numpy()[1 - RECENT_FRAMES :], key)
        return replace(self, recent=torch.from_numpy(recent))

    def recognise(self, boxes: Sightings, taken: float) -> np.ndarray:
        """Each box's track in a frame that has come late, and changes nothing."""
        forecast = Forecast.of(
            self.tracks, self.time + taken - self.clock.time, np.array(self.pace)
        )
        rows, columns = matching.match(self.tracks, forecast, boxes, np.zeros(len(self.tracks)))
        found = np.full(len(boxes), -1)
        found[columns] = rows
        return found

    def step(self, boxes: Sightings, taken: float, is_timed: bool = True) -> Step:
        clock, seconds = self.clock.after(taken, is_timed) if self.frames else (Clock(taken), 0.0)
        time, pace, view = self.time + seconds, np.array(self.pace), boxes.view
        tracks, left = self._after_gap(seconds, view)
        before, forecast = tracks["centre"].copy(), Forecast.of(tracks, time, pace)
        rows, columns = matching.match(tracks, forecast, boxes, self.time - tracks["seen"])
        forecast = Forecast(forecast.centres[rows], forecast.spreads[rows])
        seen = matching.continued(tracks[rows], forecast, _chosen(boxes, columns), seconds, time)
        is_sure = (seen["sure_boxes"] >= SURE_BOXES) & (time - seen["born"] >= SURE_SECONDS - 1e-3)
        seen["is_confirmed"] |= is_sure
        if is_timed and seconds > OUTAGE_SECONDS:  # what is elsewhere now may be another thing
            seen["side"][_have_jumped(tracks[rows], seen, seconds)] = 0
        crossed = self._entries(seen, view, seconds)

        firsts = _firsts(boxes, columns)[: MOST_TRACKS - len(seen)]
        new = matching.begun(tracks, _chosen(boxes, firsts), pace, time)
        new["number"], new["entered"] = self.last_number + 1 + np.arange(len(new)), taken
        new["may_be_new"] = 0 < seconds <= LONGEST_GAP
        seen, before = np.concatenate([seen, new]), np.concatenate([before[rows], new["centre"]])
        crossed += [(seen[c.row], c) for c in self.places.cross(seen, before, boxes.extent, taken)]

        missed = np.delete(tracks, rows)
        is_over, has_left = have_ended(missed, view, time)
        left = np.concatenate([left, missed[has_left]])
        crossed += [(left[c.row], c) for c in self.places.leave(left, left["seen"] + taken - time)]
        found = np.full(len(boxes), -1)
        found[np.concatenate([columns, firsts])] = np.arange(len(seen))
        after = replace(
            self._with_pace(seen[seen["is_confirmed"]], seconds),
            # The longest unseen are last.
            tracks=np.concatenate([seen, missed[~(is_over | has_left)]])[:MOST_TRACKS],
            frames=self.frames + 1,
            time=float(time),
            clock=clock,
            last_number=self.last_number + len(new),
        )
        return Step(after, found, crossed)

    def _after_gap(self, seconds: float, view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tracks that go on, and those that left while no frame came.

        Or else the next car on an empty road would be taken for the last one, come back.
        """
        if seconds <= LONGEST_STEP:
            return self.tracks.copy(), self.tracks[:0]
        is_over, has_left = have_ended(self.tracks, view, self.time + seconds - LONGEST_STEP)
        is_over = (is_over & (self.tracks["seen"] < self.time)) | (seconds > LONGEST_GAP)
        return self.tracks[~(is_over | has_left)], self.tracks[has_left]

    def _entries(
        self, seen: np.ndarray, view: np.ndarray, seconds: float
    ) -> list[tuple[np.void, Crossed]]:
        """What has come into the picture has entered any zone at its edge. It changes `seen`."""
        rows = np.flatnonzero(seen["may_be_new"] & seen["is_confirmed"] & seen["has_moved"])
        seen["may_be_new"][rows] = False
        rows = rows[have_come_in(seen[rows], view, seconds)]
        return [(seen[each.row], each) for each in self.places.enter(seen, rows)]

    def _with_pace(self, tracks: np.ndarray, seconds: float) -> Self:
        if not len(tracks):
            return self
        added = min(seconds, 1) * len(tracks)
        squares = ((tracks["velocity"] / sizes_of(tracks)) ** 2).mean(0)
        pace = self.pace + added / (added + self.paced_seconds) * (squares - self.pace)
        total = float(min(self.paced_seconds + added, PACE_SECONDS))
        return replace(self, pace=tuple(pace.tolist()), paced_seconds=total)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"tracks": _columns(self.tracks)}

    def load_state_dict(self, record: Record) -> Self:
        count = len(record.values[f"{record.prefix}tracks.number"])
        recent = record.pop("recent")
        if count > MOST_TRACKS or len(recent) > RECENT_FRAMES:
            raise SnapshotError("the snapshot holds too many tracks")
        tracks = np.zeros(count, self.tracks.dtype)
        for name, column in record.take("tracks", _columns(tracks)).items():
            tracks[name] = column.numpy()
        plain = ("frames", "time", "clock", "last_number", "pace", "paced_seconds")
        loaded = replace(
            self,
            tracks=tracks,
            recent=validate(recent, torch.zeros(len(recent), dtype=torch.int64), "tracker.recent"),
            **{name: record.take(name, getattr(self, name)) for name in plain},
        )
        if not loaded._is_sound():
            raise SnapshotError("the snapshot's tracks hold impossible values")
        return loaded

    def _is_sound(self) -> bool:
        tracks = self.tracks
        checks = [
            tracks["sides"] >= LEAST_SIDE / 2,
            tracks["spread"][:, ::2] >= 0,
            tracks["votes"].max(1) > 0,
            tracks["boxes"] > 0,
            tracks["seen"] <= self.time,
            abs(tracks["side"].astype(int)) <= 1,
        ]
        return (
            all(map(np.all, checks))
            and min(self.pace) >= 0
            and min(self.paced_seconds, self.clock.guess) > 0
        )


def _columns(tracks: np.ndarray) -> dict[str, Tensor]:
    return {name: torch.from_numpy(tracks[name].copy()) for name in tracks.dtype.names or ()}


def _chosen(boxes: Sightings, rows: np.ndarray) -> Sightings:
    by_box = (each.name for each in fields(boxes) if each.name not in ("extent", "view"))
    return replace(boxes, **{name: getattr(boxes, name)[rows] for name in by_box})


def _have_jumped(before: np.ndarray, after: np.ndarray, seconds: float) -> np.ndarray:
    """Over a gap that is far longer than each track's usual step."""
    is_unusual = seconds * (before["boxes"] - 1) > OUTAGE_STEPS * (before["seen"] - before["born"])
    distances = np.hypot(*(after["centre"] - before["centre"]).T)
    have: np.ndarray = is_unusual & (distances > sizes_of(after)[:, 0] / 2)
    return have


def _firsts(boxes: Sightings, matched: np.ndarray) -> np.ndarray:
    """The boxes that begin tracks."""
    free = np.setdiff1d(np.flatnonzero(boxes.are_sure), matched, assume_unique=True)
    starts, ends = boxes.centres - boxes.sides / 2, boxes.centres + boxes.sides / 2
    shared = np.minimum(ends[free, None], ends[matched])
    shared = (shared - np.maximum(starts[free, None], starts[matched])).clip(0).prod(2)
    shared *= boxes.classes[free, None] == boxes.classes[matched]
    firsts: np.ndarray = free[shared.max(1, initial=0) <= MOST_COVERED * boxes.sides[free].prod(1)]
    return firsts
