"""Where frames come from, thinned to a frame rate."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from m2a.data.files import find_images
from m2a.errors import DataError, ImageError
from m2a.media.video.addresses import check_url, is_url, without_secrets
from m2a.media.video.ahead import ahead
from m2a.media.video.decoding import Frame, Video
from m2a.media.video.opening import MP4, PLAYLIST, SEGMENT_SECONDS, fetch
from m2a.media.video.pacing import Pacer
from m2a.media.video.skipping import Skipping
from m2a.media.video.timing import LiveClock, Thinning
from m2a.media.video.trust import Trust

FASTEST_POLLING = 10  # snapshots a second, when all frames are asked for
JITTER_SECONDS = 1

Content = np.ndarray | Image.Image | bytes  # RGB pixels, any other picture, or a still's file


@dataclass(frozen=True)
class Shot:
    """A frame that costs no conversion until its `content` is asked for."""

    number: int  # among all of the source's
    time: float  # in seconds since the first
    content: Callable[[], Content]
    about: dict[str, Any] = field(default_factory=dict)
    clock: float | None = None  # a camera's, in Unix seconds

    def picture(self) -> Image.Image | bytes:
        return as_picture(self.content())


def as_picture(content: Content) -> Image.Image | bytes:
    return Image.fromarray(content) if isinstance(content, np.ndarray) else content


@dataclass(frozen=True)
class Reading:
    """One pass over a source. Its shots end with a `DataError` if the source fails."""

    shots: Iterator[Shot]
    live: bool = False
    in_bursts: bool = False  # whole seconds of video arrive at once
    seconds: float = 0  # of a recording that states them


@dataclass
class Source:
    address: str = field(repr=False)
    fps: float | None
    recorded_fps: float | None
    tell: Callable[[str], None]
    trust: Trust
    pacer: Pacer | None = None  # it chooses the frames, once its stream is known to track
    _video: Video | None = None  # the last that was opened

    def __post_init__(self) -> None:
        self.name = without_secrets(self.address)
        self.is_remote = is_url(self.address) and not self.address.startswith("file:")
        if self.is_remote:
            check_url(self.address)

    def open(self) -> Reading:
        if not is_url(self.address) and Path(self.address).is_dir():
            return Reading(self._from_folder(Path(self.address)))
        loose_jpegs = self._video is not None and self._video.has_odd_boundaries
        video = self._video = Video(self.address, self.trust, loose_jpegs=loose_jpegs)
        if self.is_remote and video.is_snapshot():
            video.close()
            return Reading(self._from_snapshots(), live=True)
        if not self.is_remote or video.is_finished():
            return Reading(self._from_recording(video), seconds=video.seconds)
        in_bursts = video.format in (PLAYLIST, MP4)
        slack = SEGMENT_SECONDS if in_bursts else JITTER_SECONDS if video.is_stamped else 0
        return Reading(self._from_camera(video, LiveClock(slack)), live=True, in_bursts=in_bursts)

    def _from_folder(self, folder: Path) -> Iterator[Shot]:
        found = find_images(folder)
        paths = [path for path in found if not _is_mask(path, folder)]
        if not paths:
            raise DataError(f"{folder} holds no images")
        if len(paths) < len(found):
            self.tell(f"left out {len(found) - len(paths)} files in masks/, beside images/")
        rate = self.recorded_fps or self.fps or 1
        for number, path in enumerate(paths):
            yield Shot(number, number / rate, partial(_read, path), {"file": str(path)})

    def _from_recording(self, video: Video) -> Iterator[Shot]:
        takes, passed = self._chooser(Thinning(self.fps), video), None
        try:
            for number, (seconds, frame) in enumerate(ahead(video.frames())):
                if self.recorded_fps:
                    seconds = number / self.recorded_fps
                elif number == 1 and not video.knows_its_pace:
                    self.tell(
                        f"{self.name} has no timestamps, so it is taken as {video.rate:g} frames "
                        "a second; if that is wrong, pass --recorded-fps"
                    )
                passed = shot = Shot(number, seconds, partial(video.as_shown, frame))
                if takes(seconds, partial(_itself, frame)):
                    passed = None
                    yield shot
            if passed and self.pacer and self.pacer.seconds:  # something may have just crossed
                yield passed
        finally:
            if video.damaged:
                self.tell(f"damaged packets in {self.name}: {video.damaged}")
            if video.timeline.may_jump and video.timeline.skipped:  # as a lost segment leaves
                self.tell(
                    f"{self.name} has no frames for {video.timeline.skipped:.1f} s of its time"
                )

    def _from_camera(self, video: Video, clock: LiveClock) -> Iterator[Shot]:
        takes = self._chooser(Thinning(self.fps, jittery=True), video)
        for number, (stamped, frame) in enumerate(Skipping(video).frames()):
            seconds = clock.correct(stamped, time.monotonic())
            if takes(seconds, frame):
                picture = partial(video.as_shown, frame())
                yield Shot(
                    number, seconds, picture, {"damaged": video.damaged}, clock.unix(seconds)
                )

    def _chooser(
        self, usual: Thinning, video: Video
    ) -> Callable[[float, Callable[[], Frame]], bool]:
        if not (pacer := self.pacer):
            return lambda seconds, _: usual.takes(seconds)
        pacer.begin(usual)
        return lambda seconds, frame: pacer.takes(seconds, lambda: video.thumbnail(frame()))

    def _from_snapshots(self) -> Iterator[Shot]:
        started = due = time.monotonic()
        for number in count():
            time.sleep(max(0, due - time.monotonic()))
            seconds, now = time.monotonic() - started, time.time()
            yield Shot(number, seconds, partial(bytes, fetch(self.address, self.trust)), clock=now)
            rate = 1 / self.pacer.seconds if self.pacer and self.pacer.seconds else self.fps
            due = max(due + 1 / (rate or FASTEST_POLLING), time.monotonic())


def _itself(frame: Frame) -> Frame:
    return frame


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"can't read {path.name}: {error.strerror}") from error


def _is_mask(path: Path, under: Path) -> bool:
    folders = (under / folder for folder in path.relative_to(under).parents)
    return any(
        folder != under
        and folder.name.lower() == "masks"
        and any((folder.parent / name).is_dir() for name in ("images", "Images", "IMAGES"))
        for folder in folders
    )
