"""Opening a file or a URL with FFmpeg, with the options that cameras and web servers need."""

import errno
import re
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import Any

from m2a.errors import DataError
from service.feed.addresses import advice, is_http, is_url, without_secrets

try:
    import av
    from av.container import InputContainer
except ImportError:
    raise SystemExit("error: feeding needs the `video` extra: pip install '.[video]'") from None

SILENCE_SECONDS = 10
SEGMENT_SECONDS = 30  # the longest wait for a playlist's next segment
LARGEST_PICTURE = 128 << 20

# FFmpeg's names for its demuxers.
PLAYLISTS = ("hls", "dash")
MP4 = "mov"
ANY_JPEGS = "mjpeg"  # finds JPEGs by their own markers, whatever lies between them
MULTIPART = "mpjpeg"  # passes each JPEG on a frame sooner, but only between well-formed headers


def open_container(source: str, *, loose_jpegs: bool = False) -> InputContainer:
    """With `loose_jpegs`, the source is known to be MJPEG with odd boundaries."""
    if not loose_jpegs:
        try:
            container = _open(source)
        except (av.InvalidDataError, av.ExitError):
            if not re.match(rb"[\s -~]*\xff\xd8\xff", _first_bytes(source, 1024)):  # text, a JPEG
                raise
        else:
            if is_http(source) and _needs_a_copy(container):
                container.close()
                return _download(source)
            if demuxer(container) != MULTIPART:
                return container
            # That demuxer takes a saved stream's last boundary for damage.
            if container.streams.video[0].width and not has_size(container):
                return container
            container.close()
    return _open(source, ANY_JPEGS, probesize="32")  # or it would wait for 50 frames


def fetch(url: str) -> bytes:
    """A picture's own bytes, through the same HTTP client and logins as a video."""
    try:
        picture = _first_bytes(url, LARGEST_PICTURE)
    except av.FFmpegError as error:
        raise unreadable(url, error) from None
    if len(picture) >= LARGEST_PICTURE:
        raise DataError(f"{without_secrets(url)} no longer gives single pictures")
    return picture


def packets(container: InputContainer) -> Iterator["av.Packet[Any]"]:
    try:
        yield from container.demux()
    except av.FFmpegError as error:
        # A web server that states no length ends by hanging up, which FFmpeg takes for a failure.
        if error.errno != errno.EIO or has_size(container) or not is_http(container.name):
            raise


def demuxer(container: InputContainer) -> str:
    return container.format.name.split(",")[0]


def has_size(container: InputContainer) -> bool:
    return (container.size or 0) > 0


def unreadable(source: str, error: av.FFmpegError) -> DataError:
    """The error's own text would hold the whole URL."""
    refused = isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError)
    reason = "it doesn't answer" if isinstance(error, av.ExitError) else error.strerror
    hint = advice(source, refused=refused) if is_url(source) or isinstance(error, OSError) else ""
    return DataError(f"can't read {without_secrets(source)}: {reason}{hint}")


def _open(source: str, format: str | None = None, **options: str) -> InputContainer:
    patience = SILENCE_SECONDS
    options["fflags"] = "-genpts"  # PyAV's default invents timestamps, in the wrong order
    if source.lower().startswith("rtsp"):
        options["rtsp_transport"] = "tcp"
    elif is_http(source):
        patience = SEGMENT_SECONDS
        options["rw_timeout"] = str(SILENCE_SECONDS * 1_000_000)
        # Web servers hang up on a download that pauses, as ours does while m2a is busy.
        options |= {"reconnect": "1", "reconnect_delay_max": "2"}
    scheme, separator, rest = source.partition("://")
    return av.open(
        f"{scheme.lower()}://{rest}" if separator else f"file:{source}",
        format=format,
        container_options=options,
        metadata_errors="ignore",
        timeout=(SILENCE_SECONDS, patience),
    )


def _download(url: str) -> InputContainer:
    copy = TemporaryFile()  # noqa: SIM115  (it lasts as long as the container that reads it)
    with _open(url, "data") as container:
        copy.writelines(map(bytes, packets(container)))
    copy.seek(0)
    return av.open(copy, "r", metadata_errors="ignore")


def _first_bytes(source: str, count: int) -> bytes:
    found = bytearray()
    with _open(source, "data") as container:
        for packet in packets(container):
            found += bytes(packet)
            if len(found) >= count:
                break
    return bytes(found)


def _needs_a_copy(container: InputContainer) -> bool:
    """An MP4's index may follow its frames, and not every web server can go back to them."""
    if demuxer(container) != MP4 or not any(video.frames for video in container.streams.video):
        return False
    try:
        first = next(container.demux(video=0))
        container.seek(0)
    except av.FFmpegError:
        return True
    return not first.size
