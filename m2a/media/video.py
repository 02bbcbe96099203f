"""A video's frames as a player shows them. It needs the `video` extra."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from PIL import Image

from m2a.errors import ImageError
from m2a.media import BAND_PIXELS
from m2a.media.hdr import Colours


def main_track(container: InputContainer) -> av.VideoStream | None:
    """The largest picture that moves and can be decoded."""

    def rank(track: av.VideoStream) -> tuple[bool, int]:
        return not track.disposition & Disposition.attached_pic, track.width * track.height

    tracks = [track for track in container.streams.video if track.codec_context]
    return max(tracks, key=rank, default=None)


def as_shown(frame: av.VideoFrame, pixel_aspect: Fraction) -> Image.Image:
    """Upright, with square pixels, and in ordinary colours."""
    width = max(1, round(frame.width * pixel_aspect))
    if frame.format.name.startswith("gray") and frame.format.components[0].bits > 8:
        # A thermal camera uses a sliver of its range, which eight bits would flatten.
        image = Image.fromarray(frame.to_ndarray(format="gray16le", width=width))
    elif colours := Colours.if_wide(frame.color_primaries, frame.color_trc):
        # Planar, since FFmpeg 8.0 gives wrong colours in rgb48. PyAV puts the planes in order.
        signal: Any = frame.to_ndarray(format="gbrp16le", width=width)
        peak = colours.peak(signal[::8, ::8])
        bands = np.array_split(signal, 1 + width * frame.height // BAND_PIXELS)
        image = Image.fromarray(np.concatenate([colours.to_sdr(band, peak) for band in bands]))
    else:
        image = frame.to_image(width=width)  # type: ignore[no-untyped-call]
    return image.rotate(frame.rotation, expand=True)


class Recording:
    """A video file, of which an even sample is wanted."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as track:
            keys = [packet.is_keyframe for packet in _packets(track)]
        self.length, self._key_frames = len(keys), sum(keys)

    def sample(self, count: int) -> Iterator[Image.Image]:
        # A long recording has key frames enough, and those decode without the frames between.
        only_keys = self._key_frames >= count
        among = self._key_frames if only_keys else self.length
        wanted = {place * among // count for place in range(count)}
        with self._opened() as track:
            aspect, packets = Fraction(track.sample_aspect_ratio or 1), _packets(track)
            if only_keys:
                keys = enumerate(packet for packet in packets if packet.is_keyframe)
                frames = (f for n, key in keys if n in wanted for f in _decoded(track, [key]))
            else:
                frames = (f for n, f in enumerate(_decoded(track, packets)) if n in wanted)
            yield from (as_shown(frame, aspect) for frame in frames)

    @contextmanager
    def _opened(self) -> Iterator[av.VideoStream]:
        try:
            with av.open(f"file:{self.path}", metadata_errors="ignore") as container:
                if not (track := main_track(container)):
                    raise ImageError(f"{self.path} holds no video")
                yield track
        except av.FFmpegError as error:
            raise ImageError(f"{self.path} can't be read: {error.strerror}") from None


def _packets(track: Any) -> Iterator["av.Packet[Any]"]:
    with suppress(av.FFmpegError):  # what precedes a cut is still of use
        yield from (packet for packet in track.container.demux(track) if packet.size)


def _decoded(track: av.VideoStream, packets: Iterable["av.Packet[Any]"]) -> Iterator[av.VideoFrame]:
    for packet in chain(packets, [None]):  # which asks for the frames that the decoder still holds
        with suppress(av.FFmpegError):
            yield from track.decode(packet)
    track.codec_context.flush_buffers()
