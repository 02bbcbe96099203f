"""Where frames come from, thinned to a frame rate."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from m2a.data.samples import find_images
from m2a.errors import DataError, ImageError
from service.feed.addresses import is_url, without_secrets
from service.feed.containers import MP4, PLAYLIST, SEGMENT_SECONDS, fetch
from service.feed.timing import LiveClock, Thinning
from service.feed.trust import Trust
from service.feed.video import Video, encode

FASTEST_POLLING = 10  # snapshots a second, when all frames are asked for
JITTER_SECONDS = 1


@dataclass(frozen=True)
class Shot:
    encode: Callable[[], bytes]  # called when it is sent, so a dropped frame costs no encoding
    about: dict[str, Any]  # printed with its prediction


@dataclass(frozen=True)
class Reading:
    """One pass over a source. Its shots end with a `DataError` if the source fails."""

    shots: Iterator[Shot]
    live: bool = False
    in_bursts: bool = False  # whole seconds of video arrive at once


class Source:
    def __init__(
        self,
        address: str,
        fps: float | None,
        recorded_fps: float | None,
        tell: Callable[[str], None],
        trust: Trust | None = None,
    ) -> None:
        self.address, self.fps, self.recorded_fps, self.tell = address, fps, recorded_fps, tell
        self.name, self.trust = without_secrets(address), trust or Trust()
        self.is_remote = is_url(address) and not address.startswith("file:")
        self._video: Video | None = None

    def open(self) -> Reading:
        if not is_url(self.address) and Path(self.address).is_dir():
            return Reading(self._from_folder(Path(self.address)))
        loose_jpegs = self._video is not None and self._video.has_odd_boundaries
        video = self._video = Video(self.address, self.trust, loose_jpegs=loose_jpegs)
        if self.is_remote and video.is_snapshot():
            video.close()
            return Reading(self._from_snapshots(), live=True)
        if not self.is_remote or video.is_finished():
            return Reading(self._from_recording(video))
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
        for number, path in enumerate(paths):
            about = _about(number, number / (self.fps or 1)) | {"file": str(path)}
            yield Shot(partial(_read, path), about)

    def _from_recording(self, video: Video) -> Iterator[Shot]:
        thinning, aspect = Thinning(self.fps), video.pixel_aspect
        try:
            for number, (seconds, frame) in enumerate(video.frames()):
                if self.recorded_fps:
                    seconds = number / self.recorded_fps
                elif number == 1 and not video.knows_its_pace:
                    self.tell(
                        f"{self.name} has no timestamps, so it is taken as {video.rate:g} frames "
                        "a second; if that is wrong, pass --recorded-fps"
                    )
                if thinning.takes(seconds):
                    yield Shot(partial(encode, frame, aspect), _about(number, seconds))
        finally:
            if video.damaged:
                self.tell(f"damaged packets in {self.name}: {video.damaged}")
            if video.timeline.may_jump and video.timeline.skipped:  # as a lost segment leaves
                self.tell(
                    f"{self.name} has no frames for {video.timeline.skipped:.1f} s of its time"
                )

    def _from_camera(self, video: Video, clock: LiveClock) -> Iterator[Shot]:
        thinning, aspect = Thinning(self.fps, jittery=True), video.pixel_aspect
        for number, (stamped, frame) in enumerate(video.frames()):
            seconds = clock.correct(stamped, time.monotonic())
            if thinning.takes(seconds):
                about = _about(number, seconds) | _received() | {"damaged": video.damaged}
                yield Shot(partial(encode, frame, aspect), about)

    def _from_snapshots(self) -> Iterator[Shot]:
        started = due = time.monotonic()
        for number in count():
            time.sleep(max(0, due - time.monotonic()))
            asked = time.monotonic()
            picture = fetch(self.address, self.trust)
            yield Shot(partial(bytes, picture), _about(number, asked - started) | _received())
            due = max(due + 1 / (self.fps or FASTEST_POLLING), time.monotonic())


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(error.strerror) from error


def _is_mask(path: Path, under: Path) -> bool:
    folders = (under / folder for folder in path.relative_to(under).parents)
    return any(
        folder != under
        and folder.name.lower() == "masks"
        and any((folder.parent / name).is_dir() for name in ("images", "Images", "IMAGES"))
        for folder in folders
    )


def _about(number: int, seconds: float) -> dict[str, Any]:
    return {"frame": number, "time": round(seconds, 3)}


def _received() -> dict[str, str]:
    return {"received": datetime.now(UTC).isoformat(timespec="milliseconds")}
