"""The one thread that owns the device. Each turn, it schedules, executes and requeues.

A pass can take seconds, so a turn pauses every few milliseconds and runs, inside itself, the turns
of the jobs that are ahead of it.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from m2a.models.model import Model
from m2a.models.passes import Work
from service.runtime.gathering import Gathering
from service.runtime.scheduler import INFERENCE_SHARE, FairQueue, Job, Priority, Turn
from service.threads import compute_on, computing_threads

T = TypeVar("T")

PAUSE_EVERY_SECONDS = 0.003
LEAST_HALVED_JOBS = 8
NORMS = (F.layer_norm, F.group_norm, F.batch_norm)
# What may run inside a paused turn, and inside that: a step, and an answer.
NESTED_ROOMS = (1, INFERENCE_SHARE)
ROOMS = (math.inf, *NESTED_ROOMS)  # by a turn's depth


class Preemptible(TorchFunctionMode):
    """Inside it, `give_way` is called before each operation, and at each norm's gradient."""

    def __init__(self, give_way: Callable[[], None]) -> None:
        super().__init__()
        self.give_way = give_way

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.give_way()
        if func in NORMS and args[0].requires_grad:
            args[0].register_hook(lambda gradient: self.give_way())
        return func(*args, **kwargs or {})


class Worker:
    def __init__(self, threads: int = 1) -> None:
        self.busy_seconds = dict.fromkeys(Priority, 0.0)
        self._arrivals = SimpleQueue[list[Job]]()
        self.gathering = Gathering(self._arrivals.put)
        self._due, self._spare = FairQueue(), FairQueue()
        self._busy_since: float | None = None
        self._charged_until = 0.0
        others = torch.get_num_threads()
        # An operation waits for its slowest thread, and under load one of them is often displaced
        # by a request's. Two halves of a pass don't wait for each other until their end.
        self._halves = computing_threads(2, math.ceil(threads / 2), "half") if threads > 1 else None
        self._thread = threading.Thread(None, self._serve, "worker", [threads], daemon=True)
        self._started = threading.Event()
        self._thread.start()
        self._started.wait()
        torch.set_num_threads(others)  # for the threads that start later

    async def do(
        self, model: Model, work: Work[T], priority: Priority, account: str = "", frames: int = 1
    ) -> T:
        """The work's result. Cancelling the caller drops the work."""
        job = Job(model, work, priority, account, frames)
        self.gathering.add(job)
        result: T = await asyncio.wrap_future(job.future)
        return result

    def is_well(self, hung_seconds: float) -> bool:
        since = self._busy_since
        return self._thread.is_alive() and (
            since is None or time.monotonic() - since < hung_seconds
        )

    def _serve(self, threads: int) -> None:
        compute_on(threads)
        self._started.set()
        while True:
            self._receive(wait=not (self._due.waiting or self._spare.waiting))
            self._busy_since = self._charged_until = time.monotonic()
            self._take_turn(self._due if self._due.waiting else self._spare, depth=0)
            self._busy_since = None

    def _receive(self, wait: bool = False) -> None:
        while wait or not self._arrivals.empty():
            jobs, wait = self._arrivals.get(), False
            for job in jobs:
                (self._spare if job.priority is Priority.SPARE else self._due).add(job)

    def _take_turn(self, queue: FairQueue, depth: int) -> None:
        turn = Turn(ROOMS[depth])
        turn.pausing = Preemptible(partial(self._give_way, turn, depth + 1))
        queue.schedule(turn)
        if not queue.is_brief(turn):
            with turn.pausing:
                self._execute(turn.jobs)
        elif self._halves and len(turn.jobs) >= LEAST_HALVED_JOBS and _can_be_halved(turn):
            list(self._halves.map(self._execute, (turn.jobs[::2], turn.jobs[1::2])))
        else:
            self._execute(turn.jobs)
        self._charge(queue, turn)
        queue.requeue(turn)

    def _execute(self, jobs: list[Job]) -> None:
        try:
            passes = [job.next_pass for job in jobs if job.next_pass]
            outcomes = jobs[0].backend.run(passes) if passes else []
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].finish(error=error)
            else:  # each alone, so that only the one at fault fails
                for job in jobs:
                    self._execute([job])
            return
        for job, outcome in zip(jobs, outcomes, strict=True):
            job.advance(outcome)

    def _give_way(self, turn: Turn, depth: int) -> None:
        if time.monotonic() - self._charged_until < PAUSE_EVERY_SECONDS or not turn.jobs:
            return
        if all(job.future.cancelled() for job in turn.jobs):
            raise CancelledError
        self._charge(self._spare if turn.jobs[0].priority is Priority.SPARE else self._due, turn)
        while depth < len(ROOMS):
            self._receive()
            if not self._due.should_preempt(turn, ROOMS[depth]):
                break
            self._busy_since = time.monotonic()
            with torch.autocast(turn.jobs[0].model.device.type, enabled=False):
                self._take_turn(self._due, depth)

    def _charge(self, queue: FairQueue, turn: Turn) -> None:
        now = time.monotonic()
        seconds, self._charged_until = now - self._charged_until, now
        queue.charge(turn, seconds)
        if turn.jobs:
            self.busy_seconds[turn.jobs[0].priority] += seconds


def _can_be_halved(turn: Turn) -> bool:
    backend = turn.jobs[0].backend
    return backend.device.type == "cpu" and backend.merges_streams and backend.runtime == "torch"
