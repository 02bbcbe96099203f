"""Decoding a source for all that it holds, and telling what kind of source it is."""

import math
import time
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from io import BytesIO
from typing import Any

import av
from av.format import Flags

from m2a.errors import DataError
from m2a.media import encode_png
from m2a.media.video import as_shown, main_track
from service.feed.addresses import is_http, without_secrets
from service.feed.containers import (
    ANY_JPEGS,
    MP4,
    MULTIPART,
    PLAYLIST,
    demuxer,
    has_size,
    open_container,
    packets,
    unopened,
    unreadable,
)
from service.feed.timing import Timeline
from service.feed.trust import Trust


class Video:
    """One opening of a file or a URL."""

    def __init__(self, source: str, trust: Trust, *, loose_jpegs: bool = False) -> None:
        self.source, self.name, self._opened = source, without_secrets(source), time.monotonic()
        try:
            self._container = open_container(source, trust, loose_jpegs=loose_jpegs)
        except av.FFmpegError as error:
            raise unopened(source, trust, error) from None
        if not (stream := main_track(self._container)):
            raise DataError(f"{self.name} holds no video")
        self._stream = stream
        flags: Any = self._container.format.flags
        self.format = demuxer(self._container)
        self.is_pictures = self.format == "image2" or self.format.endswith("_pipe")
        self.is_stamped = not (self.is_pictures or flags & Flags.no_timestamps.value)
        # A raw H.264 stream can state its rate, though it has no timestamps.
        self.knows_its_pace = self.is_stamped or bool(stream.codec_context.framerate)
        self.rate = float(stream.guessed_rate or 25)
        self.pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
        self.timeline = Timeline(1 / self.rate, bool(flags & Flags.ts_discont.value))
        self.damaged = 0  # packets
        self.has_odd_boundaries = loose_jpegs
        self._reached = 0.0  # seconds, in any track
        self._failure: av.FFmpegError | None = None
        self._ahead: deque[av.Packet[Any]] = deque()
        self._packets = self._demux()

    def is_snapshot(self) -> bool:
        if self.format == "image2":  # which reads one picture from each file
            return True
        return self.is_pictures and self._read_ahead(2) and len(self._ahead) == 1

    def is_finished(self) -> bool:
        """Whether this is a recording, as opposed to a camera that goes on."""
        container = self._container
        if self.format == PLAYLIST:
            return container.duration is not None
        fragmented = self.format == MP4 and not self._stream.frames  # it only knows its first part
        if has_size(container) or (container.duration and not fragmented):
            return True
        if self.format in (MULTIPART, ANY_JPEGS) or not is_http(self.source):
            return False
        # Nothing tells its length, but only a recording can arrive much faster than it plays.
        half_a_minute = round(30 * self.rate)
        ended = self._read_ahead(half_a_minute, until=time.monotonic() + 1)
        fast = len(self._ahead) / self.rate > 2 * (time.monotonic() - self._opened)
        return fast and (ended or len(self._ahead) >= half_a_minute)

    def frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        """All that can be decoded, with their times. A failure is raised after the last of them."""
        with self._container:
            while packet := self._ahead.popleft() if self._ahead else next(self._packets, None):
                yield from self._decode(packet)
            yield from self._decode(None)  # the frames that the decoder still holds
            self._check_the_end()

    def close(self) -> None:
        self._container.close()

    def _demux(self) -> Iterator["av.Packet[Any]"]:
        try:
            for packet in packets(self._container):
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self._reached = max(self._reached, float(end))
                if packet.size and packet.stream is self._stream:
                    yield packet
        except av.FFmpegError as error:
            self._failure = error
            if self.format == MULTIPART and isinstance(error, av.InvalidDataError):
                self.has_odd_boundaries = True

    def _decode(self, packet: "av.Packet[Any] | None") -> Iterator[tuple[float, av.VideoFrame]]:
        try:
            frames = self._stream.decode(packet)
            self.damaged += packet is not None and packet.is_corrupt
        except av.FFmpegError:
            frames, self.damaged = [], self.damaged + 1
        for frame in frames:
            ticks, tick = frame.dts if frame.pts is None else frame.pts, self._stream.time_base
            stamp = float(ticks * tick) if ticks is not None and tick else None
            yield self.timeline.place(stamp), frame

    def _read_ahead(self, count: int, until: float = math.inf) -> bool:
        """True if the source ended first."""
        while len(self._ahead) < count and time.monotonic() < until:
            if (packet := next(self._packets, None)) is None:
                return True
            self._ahead.append(packet)
        return False

    def _check_the_end(self) -> None:
        if self._failure:
            raise unreadable(self.source, self._failure)
        if (seconds := self.timeline.seconds) is None:
            raise DataError(f"{self.name} holds no frame that can be decoded")
        # Most demuxers take a file that was cut short for one that has ended.
        declared = (self._container.duration or 0) / av.time_base
        if self.is_stamped and max(self._reached, seconds) < declared - max(1, 2 / self.rate):
            raise DataError(f"{self.name} is cut short, after {seconds:.1f} of {declared:.1f} s")


def encode(frame: av.VideoFrame, pixel_aspect: Fraction) -> bytes:
    image, file = as_shown(frame, pixel_aspect), BytesIO()
    if image.mode != "RGB":  # deep grey
        return encode_png(image)
    image.save(file, "JPEG", quality=95, subsampling=0)
    return file.getvalue()
