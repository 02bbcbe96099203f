"""Counts and tracks against the true tracks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from evaluation.count.counting import Counted
from m2a.data.mot import TrackedBox
from m2a.media.framing import Size
from m2a.tracking.places import OUT, Crossed, Places
from m2a.tracking.tracks import no_tracks

TRUE_MARGIN = 0.02  # of the frame

Counts = Counter[tuple[str, str]]  # by place and direction


@dataclass(frozen=True)
class Score:
    true: Counts
    miscounted: int
    hota: float  # in percent
    idf1: float

    @property
    def sentence(self) -> str:
        tracks = f"HOTA is {self.hota:.1f}, and IDF1 {self.idf1:.1f}."
        if not (total := self.true.total()):
            return f"Nothing truly crosses, and {self.miscounted} were counted. {tracks}"
        share = 100 * self.miscounted / total
        return (
            f"Of {total} true crossings, {self.miscounted} are miscounted: {share:.1f} %. {tracks}"
        )


def score(counted: Counted, tracks: Path, truth: Sequence[TrackedBox]) -> Score:
    truth = [box for box in truth if box.frame <= counted.frames]
    true = crossings(truth, counted.stream.state.tracker.places, counted.picture.size)
    wrong = miscounted(by_way(counted.stream.counts), true)
    return Score(true, wrong, *hota_and_idf1(tracks, truth))


def by_way(counts: Mapping[tuple[str, str, str], int]) -> Counts:
    """True tracks have no classes."""
    return Counter((place, direction) for place, direction, _ in Counter(counts).elements())


def miscounted(found: Counts, true: Counts) -> int:
    return (found - true).total() + (true - found).total()


def crossings(boxes: Sequence[TrackedBox], places: Places, size: Size) -> Counts:
    """Of tracks that are taken as they are: one has crossed once its centre is a margin beyond."""
    places, extent = replace(places, margin=TRUE_MARGIN), np.array(size, float)
    rows = {track: row for row, track in enumerate(dict.fromkeys(box.track for box in boxes))}
    tracks, found = np.zeros(len(rows), no_tracks(1, len(places.all)).dtype), list[Crossed]()
    tracks["is_confirmed"] = tracks["has_moved"] = True
    view = np.array([(0, 0), extent])
    for frame, group in groupby(boxes, lambda box: box.frame):
        values = np.array([(rows[box.track], *box[2:6]) for box in group])
        seen = tracks[own := values[:, 0].astype(int)]
        centres, is_new = values[:, 1:3] + values[:, 3:] / 2, seen["boxes"] == 0
        before = np.where(is_new[:, None], centres, seen["centre"])
        seen["centre"], seen["sides"], seen["seen"], seen["boxes"] = (
            centres,
            values[:, 3:],
            frame,
            1,
        )
        seen["side"][is_new & _are_at_edge(seen, view) & (frame > 1), len(places.lines) :] = OUT
        seen["was_clear"] = True  # so the centre alone decides
        found += places.cross(seen, before, extent, frame)
        tracks[own] = seen
    has_ended = tracks["seen"] < tracks["seen"].max(initial=0)
    found += places.leave(left := tracks[has_ended & _are_at_edge(tracks, view)], left["seen"])
    return Counter((each.place, each.direction) for each in found)


def _are_at_edge(tracks: np.ndarray, view: np.ndarray) -> np.ndarray:
    gaps = np.minimum(tracks["centre"] - view[0], view[1] - tracks["centre"])
    near: np.ndarray = (gaps < tracks["sides"]).any(1)
    return near


def hota_and_idf1(tracks: Path, truth: Iterable[TrackedBox]) -> tuple[float, float]:
    from trackers.eval import evaluate_mot_sequence  # it is slow to import

    # It scores only the true boxes of class 1, which the eighth value gives.
    lines = [box.line().replace(",-1,-1,-1\n", ",1,1\n") for box in truth]
    if not (lines and tracks.stat().st_size):
        return 0, 0
    with TemporaryDirectory() as folder:
        (file := Path(folder) / "gt.txt").write_text("".join(lines))
        found = evaluate_mot_sequence(file, tracks, metrics=["HOTA", "Identity"])
    assert found.HOTA
    assert found.Identity
    return 100 * found.HOTA.HOTA, 100 * found.Identity.IDF1
