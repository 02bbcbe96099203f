"""Where frames come from, thinned to a frame rate."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

from m2a.data.samples import find_images
from m2a.errors import DataError

try:
    import av
except ImportError:
    raise SystemExit("error: feeding needs the `video` extra: pip install '.[video]'") from None

OPEN_AND_READ_SECONDS = (10.0, 10.0)


@dataclass(frozen=True)
class Shot:
    encode: Callable[[], bytes]  # called when it is sent, so a dropped frame costs no encoding
    about: dict[str, Any]  # printed with its prediction


def is_live(source: str) -> bool:
    return "://" in source


def without_secrets(source: str) -> str:
    """Cameras take their password before an @, in the query, or in the path; show none of these."""
    scheme, is_url, rest = source.partition("://")
    if not is_url:
        return source.rpartition("@")[2] if re.search(":.*@", source) else source
    host = re.split(r"[/?#;]", rest.rpartition("@")[2])[0]
    # An @ in a query's password leaves that password's end where the host should be.
    plain = re.fullmatch(r"[\w.\[\]:-]+", host) and not re.search("[?=].*@", rest)
    return f"{scheme}://{host if plain else '…'}"


def shots(source: str, fps: float | None) -> Iterator[Shot]:
    if is_live(source) or not Path(source).is_dir():
        return _from_video(source, fps)
    paths = find_images(Path(source))
    if not paths:
        raise DataError(f"{source} holds no images")
    return (
        Shot(path.read_bytes, {"frame": n, "time": round(n / (fps or 1), 3), "file": str(path)})
        for n, path in enumerate(paths)
    )


def _from_video(source: str, fps: float | None) -> Iterator[Shot]:
    live = is_live(source)
    options = {"rtsp_transport": "tcp"} if source.lower().startswith("rtsp") else {}
    try:
        with av.open(
            source if live else f"file:{source}",
            options=options,
            metadata_errors="ignore",
            timeout=OPEN_AND_READ_SECONDS,
        ) as container:
            if not container.streams.video:
                raise DataError(f"{without_secrets(source)} holds no video")
            video = container.streams.video[0]
            for number, seconds, frame in _subsample(
                container.decode(video), float(video.guessed_rate or 25), fps
            ):
                about: dict[str, Any] = {"frame": number, "time": round(seconds, 3)}
                if live:
                    about["received"] = datetime.now(UTC).isoformat(timespec="milliseconds")
                yield Shot(partial(_jpeg, frame), about)
    except av.FFmpegError as error:  # its own text would hold the whole URL
        raise DataError(f"can't read {without_secrets(source)}: {error.strerror}") from None


def _subsample(
    frames: Iterable[av.VideoFrame], rate: float, fps: float | None
) -> Iterator[tuple[int, float, av.VideoFrame]]:
    """The first frame of each 1/fps seconds, with its number and time."""
    start, last_slot = None, None
    for number, frame in enumerate(frames):
        seconds = number / rate if frame.time is None else frame.time
        start = seconds if start is None else start
        slot = int((seconds - start) * fps + 1e-6) if fps else number
        if slot != last_slot:
            last_slot = slot
            yield number, seconds - start, frame


def _jpeg(frame: av.VideoFrame) -> bytes:
    image, file = frame.to_image(), BytesIO()  # type: ignore[no-untyped-call]
    image.rotate(frame.rotation, expand=True).save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()
