"""Whose pass runs next. It only orders and groups jobs, and never touches the model."""

from collections import deque
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from m2a.runtime.passes import Outcome, Pass, Work

ANSWERS_IN_A_ROW = 4  # then waiting learning gets a pass, so that it isn't starved


class Priority(IntEnum):
    ANSWER = 0
    LEARN = 1
    SPARE = 2  # only when nothing else waits


@dataclass
class Job:
    work: Work[Any]
    future: Future[Any] = field(default_factory=Future)
    next_pass: Pass | None = None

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


class Scheduler:
    def __init__(self, pass_rows: int) -> None:
        self.pass_rows = pass_rows
        self.queues: dict[Priority, deque[Job]] = {priority: deque() for priority in Priority}
        self._answers_in_a_row = 0

    def has_work(self) -> bool:
        return any(self.queues.values())

    def should_preempt(self) -> bool:
        """An answer interrupts a spare pass, unless a LEARN job is waiting for that to end."""
        return bool(self.queues[Priority.ANSWER]) and not self.queues[Priority.LEARN]

    def next_priority(self) -> Priority:
        priority = next(priority for priority, queue in self.queues.items() if queue)
        if self.queues[Priority.LEARN] and self._answers_in_a_row >= ANSWERS_IN_A_ROW:
            priority = Priority.LEARN
        self._answers_in_a_row = self._answers_in_a_row + 1 if priority is Priority.ANSWER else 0
        return priority

    def schedule(self, priority: Priority) -> list[tuple[Job, Pass]]:
        """The first job's pass, with those behind it that are small enough to gain by merging."""
        batch: list[tuple[Job, Pass]] = []
        queue, room = self.queues[priority], self.pass_rows
        while queue and room > 0:
            job = queue.popleft()
            if job.future.cancelled() or not (wanted := job.next_pass or job.advance()):
                continue
            small = wanted.rows <= max(1, self.pass_rows // 4)
            # Merged with a pass that has a loss, one without would have its activations kept too.
            if batch and not (small and wanted.rows <= room and _alike(wanted, batch[0][1])):
                queue.appendleft(job)
                break
            batch.append((job, wanted))
            room = room - wanted.rows if small else 0
        return batch

    def requeue(self, priority: Priority, jobs: list[Job]) -> None:
        # Answers take turns, so that a large batch can't hold up a single frame. Learning
        # finishes what it began, so that few steps are half done at a time.
        unfinished = [job for job in jobs if job.next_pass]
        if priority is Priority.ANSWER:
            self.queues[priority].extend(unfinished)
        else:
            self.queues[priority].extendleft(reversed(unfinished))


def _alike(first: Pass, second: Pass) -> bool:
    return (first.loss is None) == (second.loss is None)
