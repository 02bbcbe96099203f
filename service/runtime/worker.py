"""The one thread that owns the device. It runs streams' work pass by pass, answers first."""

import asyncio
import threading
import time
from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

import torch

from m2a.models.model import Model
from m2a.models.norms import pausing
from m2a.passes import Outcome, Pass, Work, run

T = TypeVar("T")

ANSWERS_IN_A_ROW = 4  # then learning that is owed gets a pass, or the queue would only fill


class Priority(IntEnum):
    ANSWER = 0
    LEARN = 1
    SPARE = 2  # only when nothing else waits


@dataclass
class _Job:
    work: Work[Any]
    future: Future[Any] = field(default_factory=Future)
    next_pass: Pass | None = None


class Worker:
    def __init__(self, model: Model, threads: int = 1) -> None:
        self.model = model
        self.busy_seconds = dict.fromkeys(Priority, 0.0)
        self._lines: dict[Priority, deque[_Job]] = {priority: deque() for priority in Priority}
        self._arrived = threading.Condition()
        self._busy_since: float | None = None
        self._answers_in_a_row = 0
        self._started = threading.Event()
        self._thread = threading.Thread(None, self._serve, "worker", [threads], daemon=True)
        others = torch.get_num_threads()
        self._thread.start()
        self._started.wait()
        torch.set_num_threads(others)  # new threads take the count that was set last

    async def do(self, work: Work[T], priority: Priority) -> T:
        """The work's result. Cancelling the caller drops the work at its next pass."""
        job = _Job(work)
        with self._arrived:
            self._lines[priority].append(job)
            self._arrived.notify()
        result: T = await asyncio.wrap_future(job.future)
        return result

    def is_well(self, hung_seconds: float) -> bool:
        since = self._busy_since
        return self._thread.is_alive() and (
            since is None or time.monotonic() - since < hung_seconds
        )

    def _serve(self, threads: int) -> None:
        torch.get_num_threads()  # a thread's first call sets its count, so it can't come later
        torch.set_num_threads(threads)
        self._started.set()
        while True:
            with self._arrived:
                self._arrived.wait_for(lambda: any(self._lines.values()))
            self._work(self._whose_turn())
            self._busy_since = None

    def _work(self, priority: Priority) -> None:
        line, earlier = self._lines[priority], sum(self.busy_seconds.values())
        self._busy_since = started = time.monotonic()
        taken = self._take(line)
        with pausing(self._give_way if priority is Priority.SPARE else None):
            unfinished = [job for job in self._run(taken) if job.next_pass]
        # Answers take turns, so that a large batch can't hold up a single frame. Learning
        # finishes what it began, so that few steps are half done at a time.
        if priority is Priority.ANSWER:
            line.extend(unfinished)
        else:
            line.extendleft(reversed(unfinished))
        given_way = sum(self.busy_seconds.values()) - earlier
        self.busy_seconds[priority] += time.monotonic() - started - given_way

    def _give_way(self) -> None:
        """Answer in the middle of a spare pass, unless owed learning is waiting for it to end."""
        while self._lines[Priority.ANSWER] and not self._lines[Priority.LEARN]:
            self._work(Priority.ANSWER)

    def _whose_turn(self) -> Priority:
        priority = next(priority for priority, line in self._lines.items() if line)
        if self._lines[Priority.LEARN] and self._answers_in_a_row >= ANSWERS_IN_A_ROW:
            priority = Priority.LEARN
        self._answers_in_a_row = self._answers_in_a_row + 1 if priority is Priority.ANSWER else 0
        return priority

    def _take(self, line: deque[_Job]) -> list[tuple[_Job, Pass]]:
        """The first job's pass, with those behind it that are small enough to gain by sharing."""
        taken: list[tuple[_Job, Pass]] = []
        room = self.model.pass_rows
        while line and room > 0:
            job = line.popleft()
            if job.future.cancelled() or not (step := job.next_pass or _advance(job, None)):
                continue
            shares = step.rows <= max(1, self.model.pass_rows // 4)
            if taken and not (shares and step.rows <= room and step.joins(taken[0][1])):
                line.appendleft(job)
                break
            taken.append((job, step))
            room = room - step.rows if shares else 0
        return taken

    def _run(self, taken: list[tuple[_Job, Pass]]) -> list[_Job]:
        try:
            outcomes = run(self.model, [step for _, step in taken]) if taken else []
        except Exception as error:
            if len(taken) > 1:  # find out whose fault it is
                return [job for one in taken for job in self._run([one])]
            _settle(taken[0][0], error=error)
            return []
        for (job, _), outcome in zip(taken, outcomes, strict=True):
            _advance(job, outcome)
        return [job for job, _ in taken]


def _advance(job: _Job, outcome: Outcome | None) -> Pass | None:
    try:
        job.next_pass = next(job.work) if outcome is None else job.work.send(outcome)
    except StopIteration as end:
        _settle(job, end.value)
    except Exception as error:
        _settle(job, error=error)
    return job.next_pass


def _settle(job: _Job, result: Any = None, error: Exception | None = None) -> None:
    job.next_pass = None
    with suppress(InvalidStateError):  # cancelled meanwhile
        job.future.set_exception(error) if error else job.future.set_result(result)
