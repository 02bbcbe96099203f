"""Opening a file or a URL with FFmpeg, with the options that cameras and web servers need."""

import errno
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import av
from av.container import InputContainer
from av.error import UnusedOptionWarning

from m2a.errors import DataError
from m2a.media.video.addresses import Problem, SourceError, advice, is_http, is_url, without_secrets
from m2a.media.video.playlists import START, RemotePlaylist, local_playlist
from m2a.media.video.trust import TLS_PORTS, TRUST_IT, Trust
from m2a.network import skips_proxy

SILENCE_SECONDS = 10
SEGMENT_SECONDS = 30  # the longest wait for a playlist's next segment
LARGEST_PICTURE = 128 << 20
REAL_STAMPS = {"fflags": "-genpts"}  # PyAV's default invents timestamps, in the wrong order

# FFmpeg's names for its demuxers.
PLAYLIST = "hls"
MP4 = "mov"
ANY_JPEGS = "mjpeg"  # finds JPEGs by their own markers, whatever lies between them
MULTIPART = "mpjpeg"  # passes each JPEG on a frame sooner, but only between well-formed headers
# These would fetch further files without the options that check a certificate.
SELF_CONTAINED = ",".join(av.formats_available - {PLAYLIST, "dash", "imf"})

# Every source gets the options for TLS, since any may lead to a host that needs them.
warnings.filterwarnings("ignore", category=UnusedOptionWarning, module=__name__)


def open_container(source: str, trust: Trust, *, loose_jpegs: bool = False) -> InputContainer:
    """With `loose_jpegs`, the source is known to be MJPEG with odd boundaries."""
    if source.lower().startswith(("rtsp://", "rtsps://")):
        return _open_rtsp(source, trust)
    if not loose_jpegs:
        try:
            container = _open(source, trust, format_whitelist=SELF_CONTAINED)
        except (av.InvalidDataError, av.ExitError, av.ArgumentError):
            start = _first_bytes(source, trust, 1024)
            if start.startswith(START):
                return _open_playlist(source, trust)
            if not re.match(rb"[\s -~]*\xff\xd8\xff", start):  # text, and then a JPEG
                raise
        else:
            if is_http(source) and _needs_a_copy(container):
                container.close()
                return _download(source, trust)
            if demuxer(container) != MULTIPART:
                return container
            # That demuxer takes a saved stream's last boundary for damage.
            if container.streams.video[0].codec_context.width and not has_size(container):
                return container
            container.close()
    return _open(source, trust, ANY_JPEGS, probesize="32")  # or it would wait for 50 frames


def fetch(url: str, trust: Trust) -> bytes:
    """A picture's own bytes, through the same HTTP client and logins as a video."""
    try:
        picture = _first_bytes(url, trust, LARGEST_PICTURE)
    except av.FFmpegError as error:
        raise unopened(url, trust, error) from None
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
    message = f"can't read {without_secrets(source)}: {reason}{hint}"
    return SourceError(message, "password" if refused else _problem(error))


def _problem(error: av.FFmpegError) -> Problem:
    if isinstance(error, av.HTTPNotFoundError | av.HTTPBadRequestError | FileNotFoundError):
        return "address"
    is_away = isinstance(error, av.ExitError | av.HTTPServerError | OSError)
    return "unreachable" if is_away else "other"


def unopened(source: str, trust: Trust, error: av.FFmpegError) -> DataError:
    """To FFmpeg, a certificate that doesn't pass is an input/output error like any other."""
    scheme = source.partition("://")[0].lower()
    if error.errno != errno.EIO or scheme not in (*TLS_PORTS, "http"):
        return unreadable(source, error)
    if scheme in TLS_PORTS and (trouble := trust.refusal(source)):
        return SourceError(
            f"can't read {without_secrets(source)}: it {trouble}; {TRUST_IT}", "certificate"
        )
    hint = "if it leads to a host whose certificate isn't trusted"
    return SourceError(f"{unreadable(source, error)}; {hint}, {TRUST_IT}", "unreachable")


def _open_rtsp(url: str, trust: Trust) -> InputContainer:
    """Over TCP, which loses no packets, unless the camera offers only UDP."""
    try:
        return _open(url, trust, rtsp_transport="tcp")
    except av.FFmpegError as error:
        # Cameras decline with status 461 or another, or by answering with UDP all the same.
        declined = (av.InvalidDataError, av.HTTPBadRequestError, av.HTTPOtherClientError)
        if error.errno != errno.EPROTONOSUPPORT and not isinstance(error, declined):
            raise
    return _open(url, trust, rtsp_transport="udp+udp_multicast")


def _open_playlist(source: str, trust: Trust) -> InputContainer:
    any_names = {"extension_picky": "0", "allowed_extensions": "ALL"}
    any_names["allowed_segment_extensions"] = "ALL"
    if not is_http(source):
        path = source if is_url(source) else local_playlist(Path(source))
        return _open(path, trust, PLAYLIST, **any_names)
    playlist = RemotePlaylist(source, trust, SILENCE_SECONDS)
    return av.open(
        playlist.url,
        format=PLAYLIST,
        io_open=playlist.open,
        container_options=any_names | REAL_STAMPS | {"http_persistent": "0", "http_multiple": "0"},
        timeout=(SILENCE_SECONDS, SEGMENT_SECONDS),
    )


def _open(source: str, trust: Trust, format: str | None = None, **options: str) -> InputContainer:
    patience = SILENCE_SECONDS
    options |= REAL_STAMPS | trust.ffmpeg_options
    if is_http(source):
        patience = SEGMENT_SECONDS
        options["rw_timeout"] = str(SILENCE_SECONDS * 1_000_000)
        # Web servers hang up on a download that pauses, as ours does while m2a is busy.
        options |= {"reconnect": "1", "reconnect_delay_max": "2"}
        if skips_proxy(source):
            options["http_proxy"] = ""
    scheme, separator, rest = source.partition("://")
    return av.open(
        f"{scheme.lower()}://{rest}" if separator else f"file:{source}",
        format=format,
        container_options=options,
        timeout=(SILENCE_SECONDS, patience),
    )


def _download(url: str, trust: Trust) -> InputContainer:
    copy = TemporaryFile()  # noqa: SIM115  (it lasts as long as the container that reads it)
    with _open(url, trust, "data") as container:
        copy.writelines(map(bytes, packets(container)))
    copy.seek(0)
    return av.open(copy, "r")


def _first_bytes(source: str, trust: Trust, count: int) -> bytes:
    found = bytearray()
    with _open(source, trust, "data") as container:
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
