"""Whose pass runs next. It only orders and groups jobs, and never touches the model.

Each job's time is charged to an account, which is its stream's, as a debt that drains at a little
under a fair share of the worker. As in weighted fair queueing, the job whose account will owe the
least when it ends goes first. So a camera that asks for less than its share waits for nobody.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from m2a.models.backends.base import Backend, Outcome, Pass
from m2a.models.model import Model
from m2a.models.parameters import OTHER_WEIGHTS
from m2a.models.passes import Work, usual_size

# In seconds of the worker's time.
HEAD_START = 3.0  # the most that an account without debt has over the busy ones
PREEMPTING_LEAD = 0.25  # closer streams take turns pass by pass, so that their passes can merge
MERGING_GAP = 0.25  # a job that is further ahead doesn't slow its pass by sharing it
BRIEF_TURN = 0.4  # the longest that isn't paused, if it answers one frame of each stream
SPARE_TURN = 5.0  # that a spare step may run before another begins

FASTEST_DRAIN = 1 / 3  # a stream that takes more of the worker runs up a debt, even alone
STEP_PASSES = 6  # of each frame, in a usual step
USUAL_STEP_ROWS = 12  # three views of the four frames that a stream gathers by default
STEPS_AT_ONCE = 32  # each that has begun holds the images of its next pass
NEW_STREAMS = "new streams"  # one account, so that inventing names wins no larger share
NEW_STREAMS_WEIGHT = 1 / 2  # against all other accounts together
INFERENCE_SHARE = 1 / 4  # of the memory of a row that keeps its activations for a gradient


class Priority(IntEnum):
    ANSWER = 0
    LEARN = 1
    SPARE = 2  # only when nothing else waits


@dataclass(eq=False)
class Job:
    model: Model
    work: Work[Any]
    priority: Priority
    account: str
    frames: int = 1
    future: Future[Any] = field(default_factory=Future)
    next_pass: Pass | None = None

    @property
    def backend(self) -> Backend:
        """Of its next pass, which may be a classifier's."""
        return (self.next_pass and self.next_pass.backend) or self.model.backend

    def advance(self, outcome: Outcome | None = None) -> Pass | None:
        """Run the work up to its next pass, or to its end."""
        try:
            self.next_pass = next(self.work) if outcome is None else self.work.send(outcome)
        except StopIteration as end:
            self.finish(end.value)
        except Exception as error:
            self.finish(error=error)
        return self.next_pass

    def finish(self, result: Any = None, error: Exception | None = None) -> None:
        self.next_pass = None
        with suppress(InvalidStateError):  # cancelled meanwhile
            self.future.set_exception(error) if error else self.future.set_result(result)


@dataclass
class Turn:
    """The jobs that share one pass."""

    room: float  # for its activations, in usual steps of its model
    jobs: list[Job] = field(default_factory=list)
    passes: int = 0  # of single frames, forward and backward
    seconds: float = 0.0
    # Only a job's own work runs inside it, since a pause raises if the job has been cancelled.
    pausing: AbstractContextManager[Any] = field(default_factory=nullcontext)


class FairQueue:
    def __init__(self) -> None:
        self.waiting: dict[Job, None] = {}  # an ordered set
        self._begun_steps: set[Job] = set()
        self._used: dict[str, float] = {}  # seconds, by account
        self._drained = 0.0  # an account's debt is what it has used beyond this
        self._charged_at = time.monotonic()
        self._pass_seconds = defaultdict[str, float](float)  # of one frame lately, by model

    def add(self, job: Job) -> None:
        if not self.waiting:
            self._drained += FASTEST_DRAIN * (time.monotonic() - self._charged_at)
            self._charged_at = time.monotonic()
        self._used[job.account] = max(self._used_by(job), self._drained)  # idling earns no credit
        self.waiting[job] = None

    def schedule(self, turn: Turn) -> None:
        """Fill a turn: the first job, and those close behind it that gain by merging."""
        rows, room = 0, turn.room
        usual: tuple[int, int] | None = None  # its jobs and passes when it last had a usual size
        for job in sorted(self._ready(turn.room), key=self._rank):
            if job not in self.waiting or (turn.jobs and job.priority != turn.jobs[0].priority):
                continue
            if turn.jobs and self._rank(job) > self._rank(turn.jobs[0]) + MERGING_GAP:
                break
            if not (wanted := self._take(job, turn)):
                continue
            most = job.model.pass_rows
            is_small = wanted.rows <= min(max(1, most // 4), most - rows)
            merges, size = is_small and _alike(turn.jobs[0], job), _size(job.model, wanted)
            if size > room or (rows and not merges):
                self.waiting[turn.jobs.pop()] = None
                break
            rows, room = rows + wanted.rows, room - size
            turn.passes += wanted.rows * (2 if wanted.loss else 1)
            if rows == usual_size(rows):
                usual = len(turn.jobs), turn.passes
            if not merges or rows == most or len(self._begun_steps) >= STEPS_AT_ONCE:
                break
        if usual:  # the jobs past the last usual size wait for the next turn
            count, turn.passes = usual
            self.waiting.update(dict.fromkeys(turn.jobs[count:]))
            del turn.jobs[count:]

    def requeue(self, turn: Turn) -> None:
        if turn.passes:
            model, lately = turn.jobs[0].model, self._pass_seconds
            weight = min(1, turn.passes / (4 * model.pass_rows))
            lately[model.name] += weight * (turn.seconds / turn.passes - lately[model.name])
        for job in turn.jobs:
            if job.next_pass:
                self.waiting[job] = None
            else:
                self._begun_steps.discard(job)

    def charge(self, turn: Turn, seconds: float) -> None:
        turn.seconds += seconds
        frames = sum(job.frames for job in turn.jobs)
        others = {job.account for job in (*turn.jobs, *self.waiting)} - {NEW_STREAMS}
        for job in turn.jobs:
            weight = NEW_STREAMS_WEIGHT * max(len(others), 1) if job.account == NEW_STREAMS else 1
            self._used[job.account] = self._used_by(job) + seconds * job.frames / frames / weight
        busy = {job.account: self._used_by(job) for job in (*turn.jobs, *self.waiting)}
        self._drained += seconds * min(FASTEST_DRAIN, 1 / (len(busy) + 1))
        self._drained = max(self._drained, min(busy.values(), default=0) - HEAD_START)
        self._charged_at = time.monotonic()
        if len(self._used) > 2 * len(busy) + 1000:
            self._used = {name: s for name, s in self._used.items() if s > self._drained} | busy

    def is_brief(self, turn: Turn) -> bool:
        """Pausing has a cost of its own, which short answers to one frame a stream are spared."""
        one_each = turn.passes == len({job.account for job in turn.jobs})
        each = self._pass_seconds[turn.jobs[0].model.name] if turn.jobs else 0
        short = turn.passes == 1 or turn.passes * each <= BRIEF_TURN
        return one_each and short and all(job.priority is Priority.ANSWER for job in turn.jobs)

    def should_preempt(self, turn: Turn, room: float) -> bool:
        """Whether a job that fits the room is well ahead of a running turn's."""
        spare = turn.jobs[0].priority is Priority.SPARE
        rank = float("inf") if spare else min(map(self._rank, turn.jobs))
        return any(self._rank(job) + PREEMPTING_LEAD < rank for job in self._ready(room))

    def _ready(self, room: float) -> Iterator[Job]:
        may_begin = len(self._begun_steps) < STEPS_AT_ONCE
        for job in self.waiting:
            if job.next_pass:
                if _size(job.model, job.next_pass) <= room:
                    yield job
            elif may_begin or job.priority is Priority.ANSWER:
                yield job

    def _take(self, job: Job, turn: Turn) -> Pass | None:
        """Move a job to the turn, if it has a pass to run."""
        del self.waiting[job]
        turn.jobs.append(job)
        if job.priority is not Priority.ANSWER:
            self._begun_steps.add(job)
        with turn.pausing:
            wanted = None if job.future.cancelled() else job.next_pass or job.advance()
        if not wanted:
            self._begun_steps.discard(turn.jobs.pop())
        return wanted

    def _rank(self, job: Job) -> float:
        if job.priority is Priority.SPARE:
            return self._used_by(job) + SPARE_TURN * (job not in self._begun_steps)
        passes = job.frames * (STEP_PASSES if job.priority is Priority.LEARN else 1)
        return self._used_by(job) + min(passes * self._pass_seconds[job.model.name], HEAD_START)

    def _used_by(self, job: Job) -> float:
        return self._used.get(job.account, self._drained)


def step_rows(model: Model) -> int:
    return max(model.pass_rows, USUAL_STEP_ROWS)


def _size(model: Model, wanted: Pass) -> float:
    """In usual steps. A pass with all weights of its own fits no room that has a limit."""
    if OTHER_WEIGHTS in wanted.weights.parameters:
        return sys.float_info.max
    rows = wanted.rows * (1 if wanted.loss else INFERENCE_SHARE)
    return rows / step_rows(model) - 1e-9  # so that rounding lets rows fill a room exactly


def _alike(first: Job, second: Job) -> bool:
    """Merged with a pass that has a loss, one without would have its activations kept too."""
    has_loss = {bool(job.next_pass and job.next_pass.loss) for job in (first, second)}
    return len(has_loss) == 1 and first.backend is second.backend
