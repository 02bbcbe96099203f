"""What to feed to each stream, and the CSV that lists many."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from m2a.data.tables import read_table
from m2a.errors import DataError, SettingsError
from m2a.media.roi import parse_roi
from service.feed.addresses import is_url, without_secrets
from service.feed.trust import Trust

NUMBERS = {
    "fps": "a number, 0 or more",
    "batch_size": "a whole number, 1 or more",
    "recorded_fps": "a number, 0 or more",
    "threshold": "a number from 0 to 1",
}


@dataclass
class Camera:
    stream: str
    source: str
    fps: float | None
    batch_size: int
    adapt: bool = True
    recorded_fps: float | None = None
    roi: str | None = None  # as /predict takes it; None leaves these two to the stream's settings
    threshold: float | None = None
    trust: Trust | None = None

    @property
    def query(self) -> dict[str, Any]:
        names = ("stream", "adapt", "roi", "threshold")
        return {name: value for name in names if (value := getattr(self, name)) is not None}


def roi_parameter(text: str) -> str:
    roi = parse_roi(text)
    return ",".join(map(str, roi)) if roi else "null"


def read_threshold(text: str) -> float:
    """A spreadsheet may show 0.4 as `0,4` or `40 %`."""
    number = float(text.removesuffix("%").replace(",", ".")) / (100 if text.endswith("%") else 1)
    if not 0 <= number <= 1:
        raise ValueError
    return number


def read_cameras(
    path: Path,
    fps: float | None,
    batch_size: int,
    adapt: bool,
    recorded_fps: float | None = None,
    roi: str | None = None,
    threshold: float | None = None,
    trust: Trust | None = None,
) -> list[Camera]:
    """A CSV of `stream,source`, whose further columns override the other arguments."""
    cameras: dict[str, Camera] = {}
    trust, optional = trust or Trust(), [*NUMBERS, "roi", "camera_ca", "camera_tls_name"]
    for row in read_table(path, ["stream", "source"], optional=optional):
        stream, source = row["stream"], row["source"]
        if stream in cameras:
            raise DataError(
                f"{path} names the stream {without_secrets(stream)} twice; give each camera its own"
            )
        source = source if is_url(source) else _beside(path, source)
        camera = Camera(stream, source, fps, batch_size, adapt, recorded_fps, roi, threshold)
        try:
            ca = _beside(path, row["camera_ca"]) if row.get("camera_ca") else trust.ca
            camera.trust = Trust(ca, row.get("camera_tls_name") or trust.tls_name)
            if row.get("roi"):
                camera = replace(camera, roi=roi_parameter(row["roi"]))
        except SettingsError as error:
            raise DataError(f"{path}, stream {without_secrets(stream)}: {error}") from None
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


def _beside(table: Path, cell: str) -> str:
    return str(table.parent / cell.replace("\\", "/"))


def _number(cell: str, column: str) -> Any:
    if column == "threshold":
        return read_threshold(cell)
    number = float(cell.replace(",", "."))
    if column != "batch_size" and 0 <= number < math.inf:
        return number
    if number >= 1 and number.is_integer():  # spreadsheets write 4 as 4.0
        return int(number)
    raise ValueError
