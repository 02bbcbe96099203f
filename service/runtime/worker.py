"""The one thread that owns the device. Each round, it schedules, executes and requeues."""

import asyncio
import threading
import time
from contextlib import nullcontext
from typing import TypeVar

import torch

from m2a.models.model import Model
from m2a.runtime.passes import Pass, Work
from m2a.runtime.runner import Preemptible, run
from service.runtime.scheduler import Job, Priority, Scheduler

T = TypeVar("T")


class Worker:
    def __init__(self, model: Model, threads: int = 1) -> None:
        self.model = model
        self.busy_seconds = dict.fromkeys(Priority, 0.0)
        self._scheduler = Scheduler(model.pass_rows)
        self._arrived = threading.Condition()
        self._busy_since: float | None = None
        self._started = threading.Event()
        self._thread = threading.Thread(None, self._serve, "worker", [threads], daemon=True)
        others = torch.get_num_threads()
        self._thread.start()
        self._started.wait()
        torch.set_num_threads(others)  # new threads take the count that was set last

    async def do(self, work: Work[T], priority: Priority) -> T:
        """The work's result. Cancelling the caller drops the work at its next pass."""
        job = Job(work)
        with self._arrived:
            self._scheduler.queues[priority].append(job)
            self._arrived.notify()
        result: T = await asyncio.wrap_future(job.future)
        return result

    def is_well(self, hung_seconds: float) -> bool:
        since = self._busy_since
        return self._thread.is_alive() and (
            since is None or time.monotonic() - since < hung_seconds
        )

    def _serve(self, threads: int) -> None:
        torch.get_num_threads()  # a thread's first call initialises its count, so make it now
        torch.set_num_threads(threads)
        self._started.set()
        while True:
            with self._arrived:
                self._arrived.wait_for(self._scheduler.has_work)
            self._step(self._scheduler.next_priority())
            self._busy_since = None

    def _step(self, priority: Priority) -> None:
        earlier = sum(self.busy_seconds.values())
        self._busy_since = started = time.monotonic()
        batch = self._scheduler.schedule(priority)
        self._execute(batch, preemptible=priority is Priority.SPARE)
        self._scheduler.requeue(priority, [job for job, _ in batch])
        preempted = sum(self.busy_seconds.values()) - earlier
        self.busy_seconds[priority] += time.monotonic() - started - preempted

    def _execute(self, batch: list[tuple[Job, Pass]], preemptible: bool) -> None:
        try:
            with Preemptible(self.model, self._answer_first) if preemptible else nullcontext():
                outcomes = run(self.model, [wanted for _, wanted in batch]) if batch else []
        except Exception as error:
            if len(batch) == 1:
                batch[0][0].finish(error=error)
            else:  # each alone, so that only the one at fault fails
                for one in batch:
                    self._execute([one], preemptible)
            return
        for (job, _), outcome in zip(batch, outcomes, strict=True):
            job.advance(outcome)

    def _answer_first(self) -> None:
        while self._scheduler.should_preempt():
            self._step(Priority.ANSWER)
