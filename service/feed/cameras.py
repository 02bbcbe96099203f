"""What to feed to each stream, and the CSV that lists many."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from m2a.data.tables import read_table
from m2a.errors import DataError
from service.feed.addresses import is_url, without_secrets

NUMBERS = {
    "fps": "a number, 0 or more",
    "batch_size": "a whole number, 1 or more",
    "recorded_fps": "a number, 0 or more",
}


@dataclass
class Camera:
    stream: str
    source: str
    fps: float | None
    batch_size: int
    adapt: bool = True
    recorded_fps: float | None = None


def read_cameras(
    path: Path, fps: float | None, batch_size: int, adapt: bool, recorded_fps: float | None = None
) -> list[Camera]:
    """A CSV of `stream,source`, whose further columns override the other arguments."""
    cameras: dict[str, Camera] = {}
    for row in read_table(path, ["stream", "source"], optional=list(NUMBERS)):
        stream, source = row["stream"], row["source"]
        if stream in cameras:
            raise DataError(
                f"{path} names the stream {without_secrets(stream)} twice; give each camera its own"
            )
        source = source if is_url(source) else str(path.parent / source.replace("\\", "/"))
        camera = Camera(stream, source, fps, batch_size, adapt, recorded_fps)
        for column, wanted in NUMBERS.items():
            try:
                if row.get(column):
                    camera = replace(camera, **{column: _number(row[column], column)})
            except ValueError:  # the cell isn't shown, since a comma can put a password's end there
                raise DataError(
                    f"{path}: {column} of {without_secrets(stream)} must be {wanted}, or be empty"
                ) from None
        cameras[stream] = camera
    if not cameras:
        raise DataError(f"{path} lists no cameras")
    return list(cameras.values())


def _number(cell: str, column: str) -> Any:
    number = float(cell.replace(",", "."))
    if column != "batch_size" and 0 <= number < math.inf:
        return number
    if number >= 1 and number.is_integer():  # spreadsheets write 4 as 4.0
        return int(number)
    raise ValueError
