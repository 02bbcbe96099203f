"""The bounded queue. A request holds the bytes that have arrived, and then its frames.

Past the limit there is a reserve, where a stream may hold no more than stays free. So the streams
that fill the queue are refused, and the others go on.
"""

from collections import Counter
from dataclasses import dataclass, field

from service.errors import Refusal

# A client that waits for each answer has two requests here: one to answer, one to learn from.
GUARANTEED_REQUESTS = 2
STREAM_SHARE = 1 / 4
RESERVE = 1 / 4


@dataclass
class Ledger:
    """How much of one resource each stream holds."""

    limit: int
    total: int = 0
    held: Counter[str] = field(default_factory=Counter)

    def has_room(self, stream: str, more: int) -> bool:
        total = self.total + more
        if total <= self.limit:
            return True
        free = max(self.limit, *self.held.values(), 0) + RESERVE * self.limit - total
        return self.held[stream] + more <= free

    def add(self, stream: str, more: int) -> None:
        self.total += more
        self.held[stream] += more
        if not self.held[stream]:
            del self.held[stream]


class Queue:
    def __init__(self, max_frames: int, max_bytes: int) -> None:
        self.frames, self.bytes = Ledger(max_frames), Ledger(max_bytes)
        self.requests = Ledger(max_frames)  # those that hold frames
        self.closed = False

    def enter(self, stream: str | None) -> "Slot":
        """An empty slot, unless even one frame would be refused. A body may name the stream."""
        slot = Slot(self, stream or "")
        slot.stream = stream or f"request {id(slot)}"
        slot.check(frames=1, bytes=0)
        return slot


@dataclass(eq=False)
class Slot:
    queue: Queue
    stream: str
    frames: int = 0
    bytes: int = 0

    @property
    def has_neighbours(self) -> bool:
        """Whether other streams have frames in the queue."""
        return self.queue.frames.total > self.queue.frames.held[self.stream]

    def hold(self, *, frames: int | None = None, bytes: int | None = None) -> None:
        """Grow or shrink this slot, or refuse if there is no room."""
        frames = self.frames if frames is None else frames
        bytes = self.bytes if bytes is None else bytes
        self.check(frames, bytes)
        self.queue.requests.add(self.stream, bool(frames) - bool(self.frames))
        self.queue.frames.add(self.stream, frames - self.frames)
        self.queue.bytes.add(self.stream, bytes - self.bytes)
        self.frames, self.bytes = frames, bytes

    def check(self, frames: int, bytes: int) -> None:
        queue, stream = self.queue, self.stream
        if frames > self.frames:
            if queue.closed:
                raise Refusal(503, "the server is draining; retry shortly")
            over_share = queue.frames.held[stream] + frames > STREAM_SHARE * queue.frames.limit
            if over_share and queue.requests.held[stream] >= GUARANTEED_REQUESTS:
                raise Refusal(429, f"{stream} has its share of the queue; wait for its answers")
        for ledger, had, wanted in (
            (queue.frames, self.frames, frames),
            (queue.bytes, self.bytes, bytes),
        ):
            alone = ledger.total == had
            if wanted > had and not (alone or ledger.has_room(stream, wanted - had)):
                raise Refusal(429, "the queue is full; retry shortly, send less, or lower `budget`")

    def move_to(self, stream: str) -> None:
        held = self.bytes
        self.leave()
        self.stream = stream
        self.hold(bytes=held)

    def leave(self) -> None:
        self.hold(frames=0, bytes=0)
