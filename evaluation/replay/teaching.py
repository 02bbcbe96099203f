"""An operator who labels frames of a stream's first half, so that its second can be scored.

Corruptions share their images, and a protocol may repeat them. So it is each domain that is halved,
and the protocol is played over all the first halves and then over all the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from evaluation.client import Batch
from evaluation.footage import Frame, Stage
from evaluation.protocols import Domains
from m2a.client import RemoteStream
from m2a.errors import DataError, ServerError

MOST_KEPT = 1000  # frames, by a review
USUAL_COUNTS = (3, 10, 30, 100, 300)


@dataclass(frozen=True)
class Lesson(Stage):
    """A stage whose frames wait in the review, which no snapshot holds."""

    labels: int = 0  # that are given when it ends
    shown: Sequence[Frame] = ()  # to the stream since its reset, and so in the order of `number`


def label_counts(given: Sequence[int]) -> list[int]:
    """A lone count brings the usual ones below it, so that there is a curve to plot."""
    below = [count for count in USUAL_COUNTS if count < given[0]] if len(given) == 1 else []
    return sorted({*below, *given})


def in_halves(
    protocol: Callable[[Domains], list[Stage]], domains: Domains, labels: int, kept: int
) -> list[Stage]:
    """A reset forgets the labels, so each stretch between resets has both halves and its own."""

    def halves(which: int, *severity: int) -> list[Stage]:
        return [replace(d, frames=_halved(d.frames)[which]) for d in domains(*severity)]

    firsts, seconds = (_between_resets(protocol(partial(halves, which))) for which in (0, 1))
    stages = list[Stage]()
    for first, (following, *rest) in zip(firsts, seconds, strict=True):
        unscored = [replace(stage, scored=False) for stage in first if stage.adapt]
        stages += _lessons(unscored, labels, kept) if labels else unscored
        # Keeping frames that nobody will label would only take time, and the cameras' room.
        settings = {"review_frames": 0} if labels else {}
        stages += [replace(following, reset=False, settings=settings), *rest]
    return stages


def _halved(frames: Sequence[Frame]) -> tuple[list[Frame], list[Frame]]:
    """An image that the data lists in both halves isn't scored."""
    first = list(frames[: len(frames) // 2])
    seen = {(frame.path, frame.reader) for frame in first}
    second = [frame for frame in frames[len(first) :] if (frame.path, frame.reader) not in seen]
    if not (first and second):
        raise DataError("--teach needs images to label, and other images to score; give more data")
    return first, second


def _between_resets(stages: Sequence[Stage]) -> list[list[Stage]]:
    stretches = list[list[Stage]]()
    for stage in (stage for stage in stages if stage.frames):
        if stage.reset or not stretches:
            stretches.append([])
        stretches[-1].append(stage)
    return stretches


def _lessons(stages: Sequence[Stage], labels: int, kept: int) -> list[Lesson]:
    shown = [frame for stage in stages for frame in stage.frames]
    if labels > (most := min(len(shown), kept)):
        raise DataError(
            f"--teach asks for more labels than the {most:,} frames that the review would keep of "
            "the stream's first half; ask for fewer"
        )
    lessons = [Lesson(**vars(stage)) for stage in stages]
    lessons[0] = replace(lessons[0], settings={"review_frames": kept})
    lessons[-1] = replace(lessons[-1], labels=labels, shown=shown)
    return lessons


def label_if_due(stream: RemoteStream, batch: Batch, names: Sequence[str]) -> None:
    """Each time the frame that the stream asks for first."""
    lesson = batch.stage
    if not isinstance(lesson, Lesson) or batch.start + len(batch.answers) < len(lesson.frames):
        return
    for given in range(lesson.labels):
        asked = stream.call("GET", "/review", {"for": "teaching", "limit": 1})["frames"]
        if not asked:
            raise ServerError(
                f"the review had no frame left after {given} of {lesson.labels} labels; give the "
                "server more room with --review-mb"
            )
        truth = lesson.shown[asked[0]["number"]].truth
        label = [names[tag] for tag in truth] if isinstance(truth, tuple) else names[truth]
        stream.call("PUT", f"/review/{asked[0]['id']}", json={"label": label})
