"""Real streams: labelled frames as they are, or a recording with its people's tracks."""

import hashlib
from collections import defaultdict
from itertools import islice
from pathlib import Path

from m2a.data.boxes import Box, trimmed
from m2a.data.files import note_once
from m2a.data.mot import read_tracks
from m2a.data.samples import Sample, find_samples
from m2a.errors import DataError
from m2a.files import cache_folder, write_whole
from m2a.media import encode_png
from m2a.media.video import read_video

TRACKS = "gt.txt"  # in MOTChallenge's layout, which labels only people
VIDEOS = (".mp4", ".mkv", ".mov", ".avi", ".webm")


def real_samples(data: Path, most: int) -> list[Sample]:
    if not (data / TRACKS).is_file():
        return find_samples(data)
    videos = [path for path in data.iterdir() if path.suffix.lower() in VIDEOS]
    if len(videos) != 1:
        raise DataError(f"{data} needs one video beside its {TRACKS}, and has {len(videos)}")
    rows, found = defaultdict(list), []
    for box in read_tracks(data / TRACKS):
        rows[box.frame].append(box)
    with videos[0].open("rb") as file:
        folder = cache_folder() / "frames" / hashlib.file_digest(file, "sha256").hexdigest()[:32]
    for number, frame in enumerate(islice(read_video(videos[0]), most), 1):
        if not (path := folder / f"{number}.png").exists():
            write_whole(path, encode_png(frame.image))
        wide, high = frame.image.size
        boxes = [
            Box("person", (x / wide, y / high, (x + w) / wide, (y + h) / high), where=where)
            for _, _, x, y, w, h, where in rows[number]
        ]
        found.append((path, boxes))
    return [Sample(*each) for each in trimmed(found, ("person",), note_once)]
