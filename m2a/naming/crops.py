"""Which boxes the classifier is shown: a track's first, and a few more until its name settles."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from PIL import Image

from m2a.frames import Frames
from m2a.media.framing import Framing, Region, Size
from m2a.models.backends.base import Output
from m2a.models.model import Model
from m2a.naming.votes import MOST_CROPS, Vote, Votes
from m2a.results import Detection
from m2a.teaching.glimpses import directions
from m2a.tracking.following import Followed, digest

BOXES_APART = 2  # neighbouring crops would only repeat each other
EDGE = 0.005  # of the picture; a box that comes nearer may show only part of its thing
CUT_OFF_WEIGHT = 0.25
GROWN = 4  # times the area of its best crop, at which a settled track is worth another look
ABSENT_SECONDS = 1
LONGEST_SIDE = 640
MOST_AT_ONCE = 32  # in a round or a step, which BatchNorm takes in one pass

Cutter = Callable[[int, Sequence[Region]], list[Image.Image]]  # from a row of the batch


class Crop(NamedTuple):
    track: int  # below 0 for a box that has none
    row: int  # of its frame in the batch
    region: Region
    is_whole: bool
    place: int  # among its track's boxes
    crosses: bool
    returns: bool  # after an absence

    @property
    def area(self) -> float:
        left, top, right, bottom = self.region
        return float((right - left) * (bottom - top))


@dataclass
class Ballot:
    """The votes of one batch's tracks, taken in rounds of at most one crop a track."""

    votes: dict[int, Vote]
    waiting: Mapping[int, Iterator[Crop]]
    changed: dict[int, Vote] = field(default_factory=dict)  # by a crop

    @classmethod
    def on(cls, earlier: Votes, frames: Frames, followed: Followed) -> "Ballot":
        votes, seen = dict(earlier.by_track), defaultdict[int, list[Crop]](list)
        for row in sorted(range(len(frames)), key=frames.times.__getitem__):
            result, framing = followed.results[row], frames.framings[row]
            crossing = {event.track for event in result.events or ()}
            tracks, time = tracks_in(result.boxes, row), frames.times[row]
            for track in votes.keys() - tracks:
                if not votes[track].is_missed:
                    votes[track] = replace(votes[track], is_missed=True)
            for track, box in zip(tracks, result.boxes, strict=True):
                vote = votes.get(track) or replace(earlier.blank, key=digest(track, time, box.box))
                returns = vote.is_missed and time - vote.seen_at > ABSENT_SECONDS
                votes[track] = replace(vote, boxes=vote.boxes + 1, seen_at=time, is_missed=False)
                where = row, *_region(box, framing), vote.boxes + 1
                seen[track].append(Crop(track, *where, track in crossing, returns))
        return cls(votes, {track: iter(crops) for track, crops in seen.items()})

    def next_round(self) -> list[Crop]:
        found = (next(filter(self._is_wanted, crops), None) for crops in self.waiting.values())
        return sorted(islice(filter(None, found), MOST_AT_ONCE), key=attrgetter("row"))

    def count(self, model: Model, crops: Sequence[Crop], output: Output) -> list[int]:
        """It returns the rows that stand for their tracks in a review: the first good ones."""
        shown = []
        each = zip(crops, output.logits.nan_to_num(0, 0, 0), directions(model, output), strict=True)
        for row, (crop, logits, direction) in enumerate(each):
            weight = 1.0 if crop.is_whole else CUT_OFF_WEIGHT
            vote = self.votes[crop.track]
            vote = vote.after_absence() if crop.returns else vote
            vote = vote.with_crop(logits, direction, weight, crop.area)
            is_good = crop.track > 0 and (crop.is_whole or vote.crops > 1)
            shown += [row] * (is_good and not vote.is_reviewed)
            is_reviewed = vote.is_reviewed or is_good
            vote = replace(vote, cropped_at=crop.place, is_reviewed=is_reviewed)
            self.votes[crop.track] = self.changed[crop.track] = vote
        return shown

    def _is_wanted(self, crop: Crop) -> bool:
        vote, since = self.votes[crop.track], crop.place - self.votes[crop.track].cropped_at
        if not vote.crops or crop.returns or (crop.is_whole and crop.area >= GROWN * vote.area):
            return True
        if vote.is_settled:
            return False
        if crop.is_whole or crop.crosses:
            return crop.crosses or since >= BOXES_APART or vote.weight < 1
        # What stays at the edge is looked at ever less often, and some crops are kept for later.
        return since >= BOXES_APART * 2**vote.crops and vote.crops < MOST_CROPS / 2


def tracks_in(boxes: Sequence[Detection], row: int) -> list[int]:
    """A box with no track stands for one of its own."""
    return [box.track or -(1 + row + (place << 20)) for place, box in enumerate(boxes)]


def cut_out(crops: Sequence[Crop], cutter: Cutter) -> list[Image.Image]:
    by_row = groupby(crops, attrgetter("row"))
    return [image for row, own in by_row for image in cutter(row, [crop.region for crop in own])]


def cut(picture: Image.Image, regions: Sequence[Region]) -> list[Image.Image]:
    """From an image of `read_image`, which may have been decoded at a reduced size."""
    size: Size = picture.info["size"]
    crops = [Framing(size, region).crop(picture) for region in regions]
    for crop in crops:
        crop.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        crop.info = {"size": crop.size}
    return crops


def _region(box: Detection, framing: Framing) -> tuple[Region, bool]:
    """Of at least one pixel, and whether it is clear of the edges of what the detector saw."""
    seen = (np.array(box.box) - framing.origin * 2) / (framing.seen_size * 2)
    left, top, right, bottom = np.divide(box.box, framing.size * 2).clip(0, 1).tolist()
    region = Framing.of(framing.size, (left, top, right, bottom)).region
    assert region
    return region, bool(seen.min() > EDGE and seen.max() < 1 - EDGE)
