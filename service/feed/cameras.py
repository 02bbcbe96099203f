"""What to feed to each stream, and the CSV that lists many."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
)
from pydantic_settings import CliPositionalArg

from m2a.cli import NO_MODEL, STREAM_NAME
from m2a.data.tables import read_table
from m2a.errors import DataError
from m2a.media.roi import parse_roi
from m2a.media.video.addresses import is_url, without_secrets
from m2a.media.video.trust import Trust
from m2a.tracking.periods import read_time

NUMBERS = {
    "fps": "a number, 0 or more",
    "batch_size": "a whole number, 1 or more",
    "recorded_fps": "a number, 0 or more",
    "threshold": "a number from 0 to 1",
}
COLUMNS = [*NUMBERS, "roi", "camera_ca", "camera_tls_name"]
MODEL_COLUMNS = ["model", "classifier"]


def _with_point(cell: Any) -> Any:
    return cell.replace(",", ".") if isinstance(cell, str) else cell


def _as_share(cell: Any) -> Any:
    with suppress(ValueError):
        return float(cell[:-1]) / 100 if str(cell).endswith("%") else cell
    return cell


# A spreadsheet may show 0.4 as `0,4` or `40 %`.
Rate = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_with_point)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_with_point)]
Share = Annotated[
    float, Field(ge=0, le=1), BeforeValidator(_as_share), BeforeValidator(_with_point)
]


class Camera(BaseModel):
    """Each field is a flag."""

    source: CliPositionalArg[str] = Field(
        "", repr=False, description="a video file, a folder of images, or a URL"
    )
    stream: str = Field("default", description="the stream's name")
    fps: Rate | None = Field(
        None, description="frames for each real second; 0 is all; else 1, or what tracks need"
    )
    recorded_fps: Rate | None = Field(
        None, description="a recording's true rate, if its timestamps are wrong"
    )
    start: str | None = Field(
        None, description="when a recording began, such as 2027-01-31T08:00; else now"
    )
    batch_size: Count = Field(1, description="frames in a request")
    adapt: bool = Field(True, description="learn from the frames, or only predict")
    roi: str | None = Field(
        None, description="the part to look at: left,top,right,bottom as shares, 0 to 1"
    )
    threshold: Share | None = Field(
        None, description="confidence under which a box is left out, or an answer uncertain"
    )
    camera_ca: str | None = Field(
        None, description="a PEM file of a camera's own certificate, or its authority, to trust"
    )
    camera_tls_name: str | None = Field(
        None, description="the host that the camera's certificate was made for, if not the URL's"
    )

    _choice: dict[str, str | None] = PrivateAttr(default_factory=dict)

    @field_validator("stream")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(STREAM_NAME, name):
            raise DataError(
                f"{without_secrets(name)!r} can't name a stream; use 1 to 64 letters, digits, "
                "dots, dashes or underscores"
            )
        return name

    @field_validator("roi")
    @classmethod
    def _as_parameter(cls, text: str | None) -> str | None:
        return None if text is None else ",".join(map(str, parse_roi(text) or ["null"]))

    @field_validator("start")
    @classmethod
    def _as_unix_time(cls, text: str | None) -> str | None:
        return text and str(read_time("start", text).timestamp())

    @field_validator("camera_ca")
    @classmethod
    def _check_file(cls, file: str | None) -> str | None:
        return Trust(file).ca

    @property
    def trust(self) -> Trust:
        return Trust(self.camera_ca, self.camera_tls_name)

    @property
    def choice(self) -> dict[str, str | None]:
        """The models that its row names. A column's empty cell is the server's default."""
        return self._choice

    @property
    def query(self) -> dict[str, Any]:
        """What is left out follows the stream's settings."""
        return self.model_dump(include={"stream", "adapt", "roi", "threshold"}, exclude_none=True)


def read_cameras(path: Path, usual: Camera) -> list[Camera]:
    """A CSV of `stream,source`, whose further columns override the usual values."""
    cameras: dict[str, Camera] = {}
    for row in read_table(
        path, ["stream", "source"], optional=[*COLUMNS, *MODEL_COLUMNS], comments=True
    ):
        stream = without_secrets(row["stream"])
        if stream in cameras:
            raise DataError(f"{path} names the stream {stream} twice; give each camera its own")
        cells = {name: row[name] for name in ("stream", "source", *COLUMNS) if row.get(name)}
        for name in cells.keys() & {"source", "camera_ca"}:
            if not is_url(cells[name]):
                cells[name] = str(path.parent / cells[name].replace("\\", "/"))
        try:
            cameras[stream] = Camera.model_validate(dict(usual) | cells)
        except ValidationError as error:
            # The cell isn't shown, since a stray comma can put a password's end there.
            problem = error.errors()[0]
            if (column := problem["loc"][0]) in NUMBERS:
                wanted = f"must be {NUMBERS[str(column)]}, or be empty"
                raise DataError(f"{path}: {column} of {stream} {wanted}") from None
            raise DataError(f"{path}, stream {stream}: {problem['ctx']['error']}") from None
        choice: dict[str, str | None] = {name: row[name] for name in MODEL_COLUMNS if name in row}
        if row.get("classifier", "").lower() == NO_MODEL:
            choice["classifier"] = None
        cameras[stream]._choice = choice
    return list(cameras.values())
