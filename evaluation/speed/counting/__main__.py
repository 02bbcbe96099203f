"""`m2a count` beside YOLOX and ByteTrack by hand, on one video and harder ones made from it."""

import argparse
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from evaluation.count.counting import Recording, count
from evaluation.count.scoring import by_way, crossings, hota_and_idf1, miscounted
from evaluation.speed.counting.peer import ByHand
from evaluation.speed.counting.videos import HARDER, moved_truth, write_harder
from m2a.cli import errors_as_one_line, positive, some_of
from m2a.data.mot import TrackedBox, read_tracks
from m2a.media.video import read_video
from m2a.models.hardware import keep_freed_memory, usable_cores
from m2a.models.loading import load_model
from m2a.models.model import Model
from m2a.stream import Stream
from m2a.tracking.places import Places

LINES = {f"{tenth}": [[tenth / 10, 1.0], [tenth / 10, 0.0]] for tenth in range(1, 10)}
PERSON = 0  # its index in COCO
THINNED = 4
VIDEOS = ["original", "thinned", *HARDER]


def compare(
    model: Model,
    peer: ByHand,
    video: Path,
    truth: Sequence[TrackedBox],
    folder: Path,
    rounds: int,
    fps: float | None,
) -> Iterator[str]:
    """They take turns. With `fps`, both get only every fourth frame."""
    ours, theirs, places = [], [], Places(LINES, {})
    for _ in range(rounds):
        stream = Stream(model, classes=[PERSON], lines=LINES)
        counted = count(stream, Recording(str(video)), folder, fps)
        ours.append(counted.seconds_taken)
        started, boxes = time.perf_counter(), peer.tracks(video, THINNED if fps else 1)
        theirs.append(time.perf_counter() - started)
    (folder / "peer.txt").write_text("".join(box.line() for box in boxes))
    size, frames = counted.picture.size, counted.frames
    true = crossings(truth, places, size)
    yield f"{true.total()} true crossings; we detected on {counted.detected_frames} of {frames}"
    for name, found, file, seconds in (
        ("m2a", by_way(stream.counts), "tracks.txt", ours),
        ("by hand", crossings(boxes, places, size), "peer.txt", theirs),
    ):
        wrong, (hota, idf1) = miscounted(found, true), hota_and_idf1(folder / file, truth)
        share, speed = 100 * wrong / (true.total() or 1), frames / median(seconds)
        scores = f"HOTA {hota:.1f}, IDF1 {idf1:.1f}, {speed:.0f} fps"
        yield f"  {name:8}{wrong:3} miscounted ({share:4.1f} %), {scores}"
    yield f"  {median(theirs) / median(ours):.2f} times as fast"


@errors_as_one_line()
def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m evaluation.speed.counting", description=__doc__
    )
    parser.add_argument("--model", type=Path, required=True, help="a YOLOX, as it is exported")
    parser.add_argument("--video", type=Path, required=True, help="of people")
    parser.add_argument("--truth", type=Path, required=True, help="its tracks, as MOTChallenge's")
    parser.add_argument("--only", type=some_of(VIDEOS), default=VIDEOS, help=", ".join(VIDEOS))
    parser.add_argument("--rounds", type=positive, default=3, help="(%(default)s)")
    options = parser.parse_args()
    keep_freed_memory()  # as the command does; the peer gains too
    model, peer = load_model(options.model, layout="yolox"), ByHand(options.model, PERSON)
    frames, truth = read_video(options.video), read_tracks(options.truth)
    first, fps = next(frames), 1 / next(frames).time
    Stream(model, tracking="on").predict(first)  # the start isn't timed
    print(f"{usable_cores()} threads")
    with TemporaryDirectory() as scratch:
        for name in options.only:
            folder, video = Path(scratch), options.video
            if name in HARDER:
                write_harder(name, options.video, fps, video := folder / "video.mp4")
            own = moved_truth(name, truth, first.image.size)
            thinned = fps / THINNED if name == "thinned" else None
            lines = compare(model, peer, video, own, folder, options.rounds, thinned)
            print(f"{name}: " + "\n".join(lines), flush=True)


if __name__ == "__main__":
    main()
