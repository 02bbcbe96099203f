"""The bounded queue. A request keeps its slot, in frames, until it has been learned from."""

from dataclasses import dataclass

from service.errors import Refusal

# A client that waits for each answer has two requests here: one to answer, one to learn from.
GUARANTEED_REQUESTS = 2
STREAM_SHARE = 1 / 4


@dataclass(eq=False)
class Slot:
    queue: "Queue"
    stream: str
    frames: int = 0
    bytes: int = 0

    def hold(self, *, frames: int | None = None, bytes: int | None = None) -> None:
        """Grow or shrink this slot, or refuse if there is no room."""
        queue = self.queue
        more_frames = 0 if frames is None else frames - self.frames
        more_bytes = 0 if bytes is None else bytes - self.bytes
        others = queue.slots - {self}
        if others and (
            (more_frames > 0 and queue.frames + more_frames > queue.max_frames)
            or (more_bytes > 0 and queue.bytes + more_bytes > queue.max_bytes)
        ):
            raise Refusal(429, "the queue is full; retry shortly, send less, or lower `budget`")
        own = [slot.frames for slot in others if slot.stream == self.stream]
        over_share = sum(own) + self.frames + more_frames > STREAM_SHARE * queue.max_frames
        if more_frames > 0 and len(own) >= GUARANTEED_REQUESTS and over_share:
            raise Refusal(429, f"{self.stream} has its share of the queue; wait for its answers")
        queue.slots.add(self)
        self.frames, queue.frames = self.frames + more_frames, queue.frames + more_frames
        self.bytes, queue.bytes = self.bytes + more_bytes, queue.bytes + more_bytes

    def leave(self) -> None:
        self.hold(frames=0, bytes=0)
        self.queue.slots.remove(self)


class Queue:
    def __init__(self, max_frames: int, max_bytes: int) -> None:
        self.max_frames, self.max_bytes = max_frames, max_bytes
        self.frames = self.bytes = 0
        self.slots: set[Slot] = set()

    def enter(self, stream: str) -> Slot:
        """A slot for one frame, taken before the body is read."""
        slot = Slot(self, stream)
        slot.hold(frames=1)
        return slot
