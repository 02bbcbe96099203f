"""From the tracks' votes to their names, in the boxes, the zones and the crossings."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from m2a.naming.crops import tracks_in
from m2a.naming.votes import Vote, mean_of
from m2a.results import Detections
from m2a.teaching.memory import Memory
from m2a.tracking.following import Followed

NOTHING = "nothing"  # the class of a false box, which is then neither reported nor counted

Names = Mapping[int, tuple[str, int]]  # a label and its index, by track


def names_of(memory: Memory, votes: Mapping[int, Vote], teaches: bool) -> Names:
    """A track that has been labelled has its label, whatever its later crops show."""
    if not votes:
        return {}
    means, labels = mean_of(list(votes.values())), memory.labels
    logits = memory.corrected(means) if teaches else means.logits
    indices = memory.model.task.classes(logits).tolist()
    given = memory.examples.by_key([vote.key for vote in votes.values()]) if teaches else {}
    named = (min(given.get(v.key) or [i]) for v, i in zip(votes.values(), indices, strict=True))
    return {track: (labels[index], index) for track, index in zip(votes, named, strict=True)}


def named(followed: Followed, names: Names) -> Followed:
    """A track from before the stream had its classifier keeps the detector's name until seen."""
    results = [_named(*each, names) for each in enumerate(followed.results)]
    for row, zones in enumerate(followed.present):
        results[row] = replace(results[row], zones=_counted(zones, names))
    events = [event for result in results for event in result.events or ()]
    return replace(followed, results=results, events=sorted(events, key=lambda each: each.time))


def _named(row: int, result: Detections, names: Names) -> Detections:
    own = zip(result.boxes, map(names.__getitem__, tracks_in(result.boxes, row)), strict=True)
    boxes = [
        replace(box, label=label, index=index, detected_as=box.label)
        for box, (label, index) in own
        if label != NOTHING
    ]
    events = result.events and [
        replace(event, label=label)
        for event in result.events
        if (label := _label(event.track, event.label, names)) != NOTHING
    ]
    counts = dict(Counter(box.label for box in boxes))
    return replace(result, boxes=boxes, counts=counts, events=events)


def _counted(zones: Mapping[str, Mapping[int, str]], names: Names) -> dict[str, dict[str, int]]:
    def counts(tracks: Mapping[int, str]) -> dict[str, int]:
        labels = (_label(*each, names) for each in tracks.items())
        return dict(Counter(label for label in labels if label != NOTHING))

    return {zone: counts(tracks) for zone, tracks in zones.items()}


def _label(track: int, detected: str, names: Names) -> str:
    return names[track][0] if track in names else detected
