"""An even sample of a video file."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from m2a.media.video.decoding import Video
from m2a.media.video.trust import Trust


class Recording:
    """What precedes a cut or follows damage is still of use, so neither is an error."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with closing(Video(str(path), Trust())) as video:
            keys = [packet.is_keyframe for packet in video.packets()]
        self.length, self._key_frames = len(keys), sum(keys)

    def sample(self, count: int) -> Iterator[np.ndarray | Image.Image]:
        # A long recording has key frames enough, and those decode without the frames between.
        only_keys = self._key_frames >= count
        among = self._key_frames if only_keys else self.length
        wanted = {place * among // count for place in range(count)}
        with closing(Video(str(self.path), Trust())) as video:
            if only_keys:
                keys = enumerate(packet for packet in video.packets() if packet.is_keyframe)
                frames = (f for n, key in keys if n in wanted for f in video.decode([key]))
            else:
                frames = (f for n, f in enumerate(video.decode(video.packets())) if n in wanted)
            yield from map(video.as_shown, frames)
