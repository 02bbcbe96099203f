"""A stream's tracks, as a value, and the step from one frame to the next."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from m2a.errors import SnapshotError
from m2a.stored import NOT_STORED, Record, Stored, validate
from m2a.tracking import matching
from m2a.tracking.matching import Forecast
from m2a.tracking.places import OUT, Crossed, Places
from m2a.tracking.tracks import LEAST_SIDE, Sightings, is_at_edge, no_tracks, sizes_of

MOST_TRACKS = 1000
RECENT_FRAMES = 256  # that are known again; a request takes as many by default

# A track ends when it has been looked for in vain for this long.
HIDDEN_SECONDS, UNCONFIRMED_SECONDS, LEAVING_SECONDS = 12, 0.6, 0.5
LONGEST_GAP = 30  # seconds between two frames, after which no track goes on
SURE_BOXES, SURE_SECONDS = 2, 0.2  # confirm a track; only then does it count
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
    time: float = 0.0  # of the latest frame's capture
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
        tracks["entered"] = self.time
        for name in like.dtype.names or ():
            if name in ("side", "was_clear", "went_round", "entered"):
                tracks[name][:, list(columns)] = self.tracks[name][:, list(columns.values())]
            else:
                tracks[name] = self.tracks[name]
        return replace(self, tracks=tracks, places=places)

    def without_tracks(self) -> Self:
        """Their numbers aren't given out again."""
        return replace(self, tracks=self.tracks[:0].copy(), frames=0, recent=Tracker.recent)

    def remembering(self, key: int) -> Self:
        recent = np.append(self.recent.numpy()[1 - RECENT_FRAMES :], key)
        return replace(self, recent=torch.from_numpy(recent))

    def recognise(self, boxes: Sightings, time: float) -> np.ndarray:
        """Each box's track in a frame that has come late, and changes nothing."""
        forecast = Forecast.of(self.tracks, time, np.array(self.pace))
        rows, columns = matching.match(self.tracks, forecast, boxes, np.zeros(len(self.tracks)))
        found = np.full(len(boxes), -1)
        found[columns] = rows
        return found

    def step(self, boxes: Sightings, time: float) -> Step:
        seconds, pace = time - self.time if self.frames else 0, np.array(self.pace)
        tracks = self.tracks[: len(self.tracks) * (seconds <= LONGEST_GAP)].copy()
        before, forecast = tracks["centre"].copy(), Forecast.of(tracks, time, pace)
        rows, columns = matching.match(tracks, forecast, boxes, self.time - tracks["seen"])
        forecast = Forecast(forecast.centres[rows], forecast.spreads[rows])
        seen = matching.continued(tracks[rows], forecast, _chosen(boxes, columns), seconds, time)
        is_sure = (seen["sure_boxes"] >= SURE_BOXES) & (time - seen["born"] >= SURE_SECONDS - 1e-3)
        seen["is_confirmed"] |= is_sure

        firsts = _firsts(boxes, columns)[: MOST_TRACKS - len(seen)]
        new = matching.begun(tracks, _chosen(boxes, firsts), pace, time)
        new["number"] = self.last_number + 1 + np.arange(len(new))
        if self.frames:  # it has come into the picture, and so into any zone at its edge
            new["side"][is_at_edge(new, boxes.view), len(self.places.lines) :] = OUT
        seen, before = np.concatenate([seen, new]), np.concatenate([before[rows], new["centre"]])
        crossed = [(seen[c.row], c) for c in self.places.cross(seen, before, boxes.extent, time)]

        hidden, left = _hidden_and_left(np.delete(tracks, rows), boxes.view, time)
        crossed += [(left[c.row], c) for c in self.places.leave(left)]
        found = np.full(len(boxes), -1)
        found[np.concatenate([columns, firsts])] = np.arange(len(seen))
        after = replace(
            self._with_pace(seen[seen["is_confirmed"]], seconds),
            tracks=np.concatenate([seen, hidden])[:MOST_TRACKS],  # the longest unseen are last
            frames=self.frames + 1,
            time=float(time),
            last_number=self.last_number + len(new),
        )
        return Step(after, found, crossed)

    def _with_pace(self, tracks: np.ndarray, seconds: float) -> Self:
        if not len(tracks):
            return self
        added = min(seconds, 1) * len(tracks)
        squares = ((tracks["velocity"] / sizes_of(tracks)) ** 2).mean(0)
        pace = self.pace + added / (added + self.paced_seconds) * (squares - self.pace)
        total = float(min(self.paced_seconds + added, PACE_SECONDS))
        return replace(self, pace=tuple(pace.tolist()), paced_seconds=total)

    def state_dict(self) -> dict[str, Any]:
        names = self.tracks.dtype.names or ()
        columns = {name: torch.from_numpy(self.tracks[name].copy()) for name in names}
        return super().state_dict() | {"tracks": columns}

    def load_state_dict(self, record: Record) -> Self:
        count = len(record.values[f"{record.prefix}tracks.number"])
        recent = record.pop("recent")
        if count > MOST_TRACKS or len(recent) > RECENT_FRAMES:
            raise SnapshotError("the snapshot holds too many tracks")
        tracks = np.zeros(count, self.tracks.dtype)
        for name, column in record.take("tracks", replace(self, tracks=tracks)._columns()).items():
            tracks[name] = column.numpy()
        plain = ("frames", "time", "last_number", "pace", "paced_seconds")
        loaded = replace(
            self,
            tracks=tracks,
            recent=validate(recent, torch.zeros(len(recent), dtype=torch.int64), "tracker.recent"),
            **{name: record.take(name, getattr(self, name)) for name in plain},
        )
        if not loaded._is_sound():
            raise SnapshotError("the snapshot's tracks hold impossible values")
        return loaded

    def _columns(self) -> dict[str, Tensor]:
        columns: dict[str, Tensor] = self.state_dict()["tracks"]
        return columns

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
        return all(map(np.all, checks)) and min(self.pace) >= 0 and self.paced_seconds > 0


def _chosen(boxes: Sightings, rows: np.ndarray) -> Sightings:
    by_box = (each.name for each in fields(boxes) if each.name not in ("extent", "view"))
    return replace(boxes, **{name: getattr(boxes, name)[rows] for name in by_box})


def _firsts(boxes: Sightings, matched: np.ndarray) -> np.ndarray:
    """The boxes that begin tracks."""
    free = np.setdiff1d(np.flatnonzero(boxes.are_sure), matched, assume_unique=True)
    starts, ends = boxes.centres - boxes.sides / 2, boxes.centres + boxes.sides / 2
    shared = np.minimum(ends[free, None], ends[matched])
    shared = (shared - np.maximum(starts[free, None], starts[matched])).clip(0).prod(2)
    shared *= boxes.classes[free, None] == boxes.classes[matched]
    firsts: np.ndarray = free[shared.max(1, initial=0) <= MOST_COVERED * boxes.sides[free].prod(1)]
    return firsts


def _hidden_and_left(
    missed: np.ndarray, view: np.ndarray, time: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of the tracks without a box: those that go on, and those that have left the picture."""
    seconds = time - missed["seen"]
    ahead = missed["centre"] + missed["velocity"] * seconds.clip(max=1)[:, None]
    is_outside = ((ahead < view[0]) | (ahead > view[1])).any(1)
    patience = np.where(missed["is_confirmed"], HIDDEN_SECONDS, UNCONFIRMED_SECONDS)
    is_over = seconds >= patience - 1e-3
    has_left = is_at_edge(missed, view) & (is_over | (is_outside & (seconds > LEAVING_SECONDS)))
    return missed[~(is_over | has_left)], missed[has_left]
