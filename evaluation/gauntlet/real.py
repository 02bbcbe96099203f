"""Real streams: labelled frames as they are, or a recording with its people's tracks."""

import hashlib
import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from evaluation.corruptions import cache_folder
from m2a.data.boxes import Box, trimmed
from m2a.data.files import note_once
from m2a.data.samples import Sample, find_samples
from m2a.data.tables import read_number, read_text
from m2a.errors import DataError
from m2a.files import write_whole
from m2a.media import encode_png
from m2a.media.video import read_video

TRACKS = "gt.txt"  # in MOTChallenge's layout, which labels only people
VIDEOS = (".mp4", ".mkv", ".mov", ".avi", ".webm")
EXAMPLE = "a line is frame,id,left,top,width,height"

Row = tuple[float, float, float, float, str]  # left, top, width, height, and its place in the file


def real_samples(data: Path, most: int) -> list[Sample]:
    if not (data / TRACKS).is_file():
        return find_samples(data)
    videos = [path for path in data.iterdir() if path.suffix.lower() in VIDEOS]
    if len(videos) != 1:
        raise DataError(f"{data} needs one video beside its {TRACKS}, and has {len(videos)}")
    rows, found = _read_tracks(data / TRACKS), []
    with videos[0].open("rb") as file:
        folder = cache_folder() / "frames" / hashlib.file_digest(file, "sha256").hexdigest()[:32]
    for number, frame in enumerate(islice(read_video(videos[0]), most), 1):
        if not (path := folder / f"{number}.png").exists():
            write_whole(path, encode_png(frame.image))
        wide, high = frame.image.size
        boxes = [
            Box("person", (x / wide, y / high, (x + w) / wide, (y + h) / high), where=where)
            for x, y, w, h, where in rows[number]
        ]
        found.append((path, boxes))
    return [Sample(*each) for each in trimmed(found, ("person",), note_once)]


def _read_tracks(path: Path) -> dict[int, list[Row]]:
    """By frame, from 1. A seventh value of 0 marks a box that isn't to be scored."""
    rows: dict[int, list[Row]] = defaultdict(list)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        line = line.replace('"', "").strip(",; \t")
        if not line or not (rows or line[0].isdigit()):  # a title or a header
            continue
        words = re.split(r" *[,;\t] *| +", line)[:7]
        where = f"{path}, line {number}"
        if len(words) < 6 or (";" in line and "," in line):
            raise DataError(f"{where} isn't a box; {EXAMPLE}, with decimal points")
        frame, _, left, top, width, height, *scored = (read_number(w, where) for w in words)
        if all(scored):
            rows[int(frame)].append((left, top, width, height, where))
    if not rows:
        raise DataError(f"{path} has no boxes; {EXAMPLE}")
    return rows
