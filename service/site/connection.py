"""How a camera's connection stands, and what an operator can do about it."""

import time
from collections import deque
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PrivateAttr, computed_field

from m2a.media.video.addresses import Problem as SourceProblem

Problem = Literal[SourceProblem, "stalled", "crashed", "refused"]
State = Literal["connecting", "connected", "failing", "ended"]
RATE_SECONDS = 10
RATE_FRAMES = 1000

# A sentence, and its headline.
ADVICE: dict[Problem, tuple[str, str]] = {
    "password": (
        "The camera refuses the user name or password. Correct them in {file} on the server.",
        "Wrong password",
    ),
    "unreachable": (
        "The camera doesn't answer. Check its power and its network cable, and then its address "
        "in {file} on the server.",
        "Can't be reached",
    ),
    "address": (
        "There is no video at this address. Correct it in {file} on the server.",
        "Wrong address",
    ),
    "certificate": (
        "The camera's certificate isn't trusted. Save it, and name it under camera_ca in {file}.",
        "Untrusted certificate",
    ),
    "stalled": (
        "The camera has stopped giving pictures. If reconnecting doesn't mend it, restart it.",
        "No frames",
    ),
    "crashed": (
        "Its video has crashed the decoder. If that goes on, set the camera to H.264.",
        "Video can't be read",
    ),
    "refused": (
        "The camera works, but the server refuses its frames. Its details say why.",
        "Frames refused",
    ),
    "other": (
        "No picture from this camera can be used. Check that its address opens in a video player.",
        "Video can't be read",
    ),
}


class CameraInfo(BaseModel):
    stream: str
    source: Annotated[str, Field(description="without its login, path and query")]
    file: Annotated[str, Field(description="the name of the one that lists it")]
    state: State = "connecting"
    since: datetime = Field(default_factory=lambda: datetime.now(UTC))
    problem: Annotated[Problem | None, Field(description="while it is failing")] = None
    error: Annotated[str | None, Field(description="the last one, even if it is over")] = None
    frames: Annotated[int, Field(description="answered since its line was last changed")] = 0
    dropped: Annotated[int, Field(description="to stay live, while the server was behind")] = 0
    _answered: deque[float] = PrivateAttr(default_factory=lambda: deque(maxlen=RATE_FRAMES))

    @computed_field(description="frames answered each second, lately")  # type: ignore[prop-decorator]
    @property
    def fps(self) -> float:
        """A slow camera's last two frames tell its rate, for as long as they keep coming."""
        times, now = list(self._answered), time.monotonic()
        recent = times[-max(2, sum(each > now - RATE_SECONDS for each in times)) :]
        if self.state != "connected" or len(recent) < 2:
            return 0
        seconds = max(recent[-1] - recent[0], now - recent[1], 1e-3)
        return round((len(recent) - 1) / seconds, 2)

    @property
    def advice(self) -> tuple[str, str]:
        sentence, headline = ADVICE[self.problem or "other"]
        return sentence.format(file=self.file), headline

    def note_frames(self, count: int) -> None:
        self.frames += count
        self._answered.extend([time.monotonic()] * count)
        self.enter("connected")

    def fail(self, problem: Problem, error: str) -> None:
        self.enter("failing")
        self.problem, self.error = problem, error

    def enter(self, state: State) -> None:
        if state != self.state:
            self.state, self.since, self.problem = state, datetime.now(UTC), None
