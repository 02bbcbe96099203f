"""The frames of a video file, a camera or a folder. Reading them needs the `video` extra."""

import math
import os
import warnings
from collections.abc import Iterator
from numbers import Real
from typing import TYPE_CHECKING

from m2a.errors import ArgumentError
from m2a.media import read_image
from m2a.media.frame import Frame
from m2a.media.video.addresses import keep_off_the_proxy
from m2a.media.video.pacing import Pacer
from m2a.media.video.trust import Trust

if TYPE_CHECKING:
    from m2a.media.video.source import Reading


def read_video(
    source: str | os.PathLike[str],
    fps: float | None = None,
    *,
    recorded_fps: float | None = None,
    camera_ca: str | None = None,
    camera_tls_name: str | None = None,
) -> Iterator[Frame]:
    """Upright RGB frames from a file, a folder of images or a URL, as `m2a feed` reads them.

    `fps` takes the first frame of each 1/fps seconds; None or 0 takes all. A recording's times are
    seconds since its first frame, and a camera's are Unix times. If a file is cut short or a
    camera is lost, the error follows the last frame that arrived.
    """
    trust = Trust(camera_ca, camera_tls_name)
    return frames_of(open_video(source, fps, recorded_fps, trust))


def open_video(
    source: str | os.PathLike[str],
    fps: float | None,
    recorded_fps: float | None,
    trust: Trust,
    pacer: Pacer | None = None,
) -> "Reading":
    from m2a.media.video.source import Source  # `m2a.read_video` exists without the extra

    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"source must be a path or a URL, not {type(source).__name__}")
    for name, rate in (("fps", fps), ("recorded_fps", recorded_fps)):
        if rate is not None and not (isinstance(rate, Real) and 0 <= rate < math.inf):
            raise ArgumentError(f"{name} must be a number, 0 or more, not {rate!r:.80}")
    keep_off_the_proxy(address := os.fspath(source))
    return Source(address, fps, recorded_fps, warnings.warn, trust, pacer).open()


def frames_of(reading: "Reading") -> Iterator[Frame]:
    for shot in reading.shots:
        image = read_image(shot.picture(), shot.about.get("file"))
        yield Frame(image, shot.clock or shot.time, shot.number)
