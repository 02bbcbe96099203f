"""Decoding only what a camera's wanted frames depend on.

Packets wait until a frame is asked for, and a key frame makes those before it needless. That holds
while each packet is its own frame, so a camera with B-frames or intra refresh is decoded whole.
"""

from collections.abc import Callable, Iterator
from contextlib import closing

from m2a.media.video.decoding import Frame, Packet, Video

MOST_WAITING = 64  # packets, which bounds how late a frame gets
I_PICTURE = 1  # FFmpeg's AV_PICTURE_TYPE_I


class Skipping:
    def __init__(self, video: Video) -> None:
        self._video, self._waiting = video, list[Packet]()
        self._newest: Frame | None = None
        self._is_in_step = False  # whether the last packet gave its own frame, at once
        self._has_whole_keys = False

    def frames(self) -> Iterator[tuple[float, Callable[[], Frame]]]:
        """Each one's time, and a way to get it that holds until the next."""
        video = self._video
        with closing(video):
            for packet in video.packets():
                if self._is_in_step and self._has_whole_keys:
                    if packet.is_keyframe:
                        self._waiting.clear()
                    self._waiting.append(packet)
                    yield video.time_of(packet), self._catch_up
                    if len(self._waiting) >= MOST_WAITING:
                        self._catch_up()
                else:
                    yield from self._at_once(self._decode(packet))
            yield from self._at_once(list(video.decode([])))
            video.check_the_end()

    def _at_once(self, frames: list[Frame]) -> Iterator[tuple[float, Callable[[], Frame]]]:
        for frame in frames:
            self._newest = frame
            yield self._video.time_of(frame), self._catch_up

    def _catch_up(self) -> Frame:
        """If its packet is damaged, the frame before stands in."""
        for packet in self._waiting:
            self._newest = next(reversed(self._decode(packet)), self._newest)
        self._waiting.clear()
        assert self._newest
        return self._newest

    def _decode(self, packet: Packet) -> list[Frame]:
        frames = self._video.decode_one(packet)
        is_in_step = [frame.pts for frame in frames] == [packet.pts]
        if packet.is_keyframe and is_in_step and self._newest:  # the first is whole in any video
            self._has_whole_keys = frames[0].pict_type == I_PICTURE
        self._is_in_step = is_in_step
        return frames
