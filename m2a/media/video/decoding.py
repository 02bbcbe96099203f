"""Decoding a source for all that it holds, and telling what kind of source it is."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from m2a.errors import DataError
from m2a.media import BAND_PIXELS
from m2a.media.hdr import Colours
from m2a.media.video.addresses import is_http, without_secrets
from m2a.media.video.pacing import thumbnail_size
from m2a.media.video.timing import Timeline
from m2a.media.video.trust import Trust

try:
    import av
    from av.format import Flags
    from av.stream import Disposition
    from av.video.reformatter import VideoReformatter

    from m2a.media.video import opening
except ImportError:
    raise DataError("reading video needs the `video` extra: pip install 'm2a[video]'") from None

Packet: TypeAlias = "av.Packet[Any]"
Frame: TypeAlias = av.VideoFrame


class Video:
    """One opening of a file or a URL."""

    def __init__(self, source: str, trust: Trust, *, loose_jpegs: bool = False) -> None:
        self.source, self.name, self._opened = source, without_secrets(source), time.monotonic()
        try:
            self._container = opening.open_container(source, trust, loose_jpegs=loose_jpegs)
        except av.FFmpegError as error:
            raise opening.unopened(source, trust, error) from None
        tracks = [track for track in self._container.streams.video if track.codec_context]
        if not tracks:
            raise DataError(f"{self.name} holds no video")
        self._track = track = max(tracks, key=_rank)
        flags: Any = self._container.format.flags
        self.format = opening.demuxer(self._container)
        self.is_pictures = self.format == "image2" or self.format.endswith("_pipe")
        self.is_stamped = not (self.is_pictures or flags & Flags.no_timestamps.value)
        # A raw H.264 stream can state its rate, though it has no timestamps.
        self.knows_its_pace = self.is_stamped or bool(track.codec_context.framerate)
        self.rate = float(track.guessed_rate or 25)
        self.timeline = Timeline(1 / self.rate, bool(flags & Flags.ts_discont.value))
        self.damaged = 0  # packets
        self.has_odd_boundaries = loose_jpegs
        self._pixel_aspect = track.sample_aspect_ratio or 1
        self._shrinker = VideoReformatter()
        self.seconds = (self._container.duration or 0) / av.time_base  # as it declares them
        self._reached = 0.0  # seconds, in any track
        self._failure: av.FFmpegError | None = None
        self._ahead: deque[Packet] = deque()
        self._unread = self._demux()

    def close(self) -> None:
        self._container.close()

    def is_snapshot(self) -> bool:
        if self.format == "image2":  # which reads one picture from each file
            return True
        return self.is_pictures and self._read_ahead(2) and len(self._ahead) == 1

    def is_finished(self) -> bool:
        """Whether this is a recording, as opposed to a camera that goes on."""
        container = self._container
        if self.format == opening.PLAYLIST:
            return container.duration is not None
        fragmented = self.format == opening.MP4 and not self._track.frames  # it knows only a part
        if opening.has_size(container) or (container.duration and not fragmented):
            return True
        if self.format in (opening.MULTIPART, opening.ANY_JPEGS) or not is_http(self.source):
            return False
        # Nothing tells its length, but only a recording can arrive much faster than it plays.
        half_a_minute = round(30 * self.rate)
        ended = self._read_ahead(half_a_minute, until=time.monotonic() + 1)
        fast = len(self._ahead) / self.rate > 2 * (time.monotonic() - self._opened)
        return fast and (ended or len(self._ahead) >= half_a_minute)

    def frames(self) -> Generator[tuple[float, Frame], None, None]:
        """All that can be decoded, with their times. A failure is raised after the last of them."""
        with closing(self):
            for frame in self.decode(self.packets()):
                yield self.time_of(frame), frame
            self.check_the_end()

    def time_of(self, following: "Frame | Packet") -> float:
        """Ask once for each frame, in their order."""
        ticks, tick = (
            following.dts if following.pts is None else following.pts,
            self._track.time_base,
        )
        return self.timeline.place(float(ticks * tick) if ticks is not None and tick else None)

    def packets(self) -> Iterator[Packet]:
        while self._ahead:
            yield self._ahead.popleft()
        yield from self._unread

    def decode(self, packets: Iterable[Packet]) -> Iterator[Frame]:
        for packet in chain(packets, [None]):  # which asks for the frames that the decoder holds
            yield from self.decode_one(packet)
        self._track.codec_context.flush_buffers()

    def decode_one(self, packet: "Packet | None") -> list[Frame]:
        try:
            frames = self._track.decode(packet)
        except av.FFmpegError:
            self.damaged += 1
            return []
        self.damaged += packet is not None and packet.is_corrupt
        return frames

    def as_shown(self, frame: Frame) -> np.ndarray | Image.Image:
        """Upright, with square pixels, and in ordinary colours."""
        width = max(1, round(frame.width * self._pixel_aspect))
        pixels: Any
        if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
            # A thermal camera uses a sliver of its range, which eight bits would flatten.
            pixels = frame.to_ndarray(format="gray16le", width=width)
        elif colours := Colours.if_wide(frame.color_primaries, frame.color_trc):
            # Planar, since FFmpeg 8.0 gives wrong colours in rgb48. PyAV puts the planes in order.
            signal: Any = frame.to_ndarray(format="gbrp16le", width=width)
            peak = colours.peak(signal[::8, ::8])
            bands = np.array_split(signal, 1 + width * frame.height // BAND_PIXELS)
            pixels = np.concatenate([colours.to_sdr(band, peak) for band in bands])
        else:
            pixels = frame.to_ndarray(format="rgb24", width=width)
        if pixels.ndim == 3 and not frame.rotation:
            return np.ascontiguousarray(pixels)
        image = Image.fromarray(pixels)
        return image.rotate(frame.rotation, expand=True) if frame.rotation else image

    def thumbnail(self, frame: Frame) -> np.ndarray:
        width, height = thumbnail_size(frame.width, frame.height)
        small = self._shrinker.reformat(frame, width, height, "gray", interpolation="AREA")
        return small.to_ndarray()

    def _demux(self) -> Iterator[Packet]:
        try:
            for packet in opening.packets(self._container):
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self._reached = max(self._reached, float(end))
                if packet.size and packet.stream is self._track:
                    yield packet
        except av.FFmpegError as error:
            self._failure = error
            if self.format == opening.MULTIPART and isinstance(error, av.InvalidDataError):
                self.has_odd_boundaries = True

    def _read_ahead(self, count: int, until: float = float("inf")) -> bool:
        """True if the source ended first."""
        while len(self._ahead) < count and time.monotonic() < until:
            if (packet := next(self._unread, None)) is None:
                return True
            self._ahead.append(packet)
        return False

    def check_the_end(self) -> None:
        if self._failure:
            raise opening.unreadable(self.source, self._failure)
        if (seconds := self.timeline.seconds) is None:
            raise DataError(f"{self.name} holds no frame that can be decoded")
        # Most demuxers take a file that was cut short for one that has ended.
        declared = self.seconds
        if self.is_stamped and max(self._reached, seconds) < declared - max(1, 2 / self.rate):
            raise DataError(f"{self.name} is cut short, after {seconds:.1f} of {declared:.1f} s")


def _rank(track: av.VideoStream) -> tuple[bool, int]:
    """The largest picture that moves is the main one."""
    codec = track.codec_context
    return not track.disposition & Disposition.attached_pic, codec.width * codec.height
