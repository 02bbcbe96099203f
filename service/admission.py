"""The bounded queue. A request keeps its place, in frames, until it has been learned from."""

from dataclasses import dataclass

from service.errors import Refusal

# A client that waits for each answer has two requests here: one to answer, one to learn from.
ALWAYS_A_STREAMS_SHARE = 2
STREAM_SHARE = 1 / 4


@dataclass(eq=False)
class Place:
    queue: "Queue"
    stream: str
    frames: int = 0
    bytes: int = 0

    def hold(self, *, frames: int | None = None, bytes: int | None = None) -> None:
        """Grow or shrink this place, or refuse if there is no room."""
        queue = self.queue
        more_frames = 0 if frames is None else frames - self.frames
        more_bytes = 0 if bytes is None else bytes - self.bytes
        others = queue.places - {self}
        if others and (
            (more_frames > 0 and queue.frames + more_frames > queue.max_frames)
            or (more_bytes > 0 and queue.bytes + more_bytes > queue.max_bytes)
        ):
            raise Refusal(429, "the queue is full; retry shortly, send less, or lower `budget`")
        own = [place.frames for place in others if place.stream == self.stream]
        over_share = sum(own) + self.frames + more_frames > STREAM_SHARE * queue.max_frames
        if more_frames > 0 and len(own) >= ALWAYS_A_STREAMS_SHARE and over_share:
            raise Refusal(429, f"{self.stream} has its share of the queue; wait for its answers")
        queue.places.add(self)
        self.frames, queue.frames = self.frames + more_frames, queue.frames + more_frames
        self.bytes, queue.bytes = self.bytes + more_bytes, queue.bytes + more_bytes

    def leave(self) -> None:
        self.hold(frames=0, bytes=0)
        self.queue.places.remove(self)


class Queue:
    def __init__(self, max_frames: int, max_bytes: int) -> None:
        self.max_frames, self.max_bytes = max_frames, max_bytes
        self.frames = self.bytes = 0
        self.places: set[Place] = set()

    def enter(self, stream: str) -> Place:
        """A place for one frame, taken before the body is read."""
        place = Place(self, stream)
        place.hold(frames=1)
        return place
