"""Writing an MP4 that browsers and players open."""

from fractions import Fraction
from pathlib import Path
from typing import Self

import av
from PIL import Image

TICK = Fraction(1, 90_000)  # seconds


class VideoWriter:
    """Each frame keeps its own time. The first sets the size."""

    def __init__(self, path: Path, rate: float, *, quick: bool = True) -> None:
        self._container = av.open(str(path), "w", "mp4", options={"movflags": "+faststart"})
        options = {"preset": "veryfast" if quick else "fast", "crf": "23" if quick else "18"}
        exact = Fraction(rate).limit_denominator(1001)
        self._track = self._container.add_stream("h264", exact, options, time_base=TICK)
        self._ticks = -1

    def write(self, image: Image.Image, seconds: float) -> None:
        if self._ticks < 0:  # H.264 takes only even sides
            codec = self._track.codec_context
            codec.width, codec.height = (side + side % 2 for side in image.size)
        frame = av.VideoFrame.from_image(image)
        self._ticks = max(round(seconds / TICK), self._ticks + 1)
        frame.pts, frame.time_base = self._ticks, TICK
        self._container.mux(self._track.encode(frame))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._container:
            if self._ticks >= 0:
                self._container.mux(self._track.encode())
