"""Inference and steps without a server. It needs only torch, timm and pydantic."""

import resource
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import product
from multiprocessing import get_context
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evaluation.speed.plain import Plain
from evaluation.speed.subject import Figures, Subject, Timing, against_first, picture
from m2a import pipeline
from m2a.frames import Frames
from m2a.models.hardware import keep_freed_memory
from m2a.models.model import Model
from m2a.models.passes import run_sync
from m2a.models.preprocessing import Preprocessing
from m2a.stream import Stream


class Contender(NamedTuple):
    name: str
    subject: Subject
    settings: tuple[tuple[str, Any], ...] = ()  # of our stream; timm's has none


def steps(subject: Subject, options: Namespace) -> Figures:
    """Each contender has a process, for its own peak memory. They take turns, batch by batch."""
    frozen, unguarded = (("method", "source"),), (("guard", False),)
    others = [subject._replace(precision=precision) for precision in options.also]
    int8 = [other for other in others if other.precision == "int8"]  # which timm doesn't have
    contenders = [
        Contender("timm inference", subject),
        *(Contender(f"timm inference, {it.precision}", it) for it in others if it not in int8),
        Contender("our inference", subject, frozen),
        *(Contender("our inference, int8", it, frozen) for it in int8),
        Contender("plain PyTorch step", subject),
        Contender("our step", subject, unguarded),
        *(Contender("our step, int8", it, unguarded) for it in int8),
        Contender("our step, guarded", subject, (("guard", True),)),
        *(Contender(f"guarded, budget {b}", subject, (("budget", b),)) for b in options.budgets),
    ]
    processes = get_context("forkserver" if subject.device == "cpu" else "spawn")  # GPUs can't fork
    processes.set_forkserver_preload([__name__])
    timings = {each.name: Timing() for each in contenders}
    with ExitStack() as stack:
        pools = {it: stack.enter_context(ProcessPoolExecutor(1, processes)) for it in contenders}
        for number, contender in product(range(1 + options.rounds), contenders):
            batch = pools[contender].submit(_one_batch, contender, options.batch_size, number)
            timing = timings[contender.name]
            seconds, timing.peak_bytes = batch.result()
            if number:  # the first warms up
                timing.seconds.append(seconds)
                timing.frames_per_second = options.batch_size / median(timing.seconds)
    return against_first(timings)


def _one_batch(contender: Contender, batch_size: int, number: int) -> tuple[float, int]:
    work, preprocessing, device = _prepare(contender)
    numbers = range(number * batch_size, (number + 1) * batch_size)
    frames = torch.stack([preprocessing.frame(picture(n, preprocessing.size)) for n in numbers])
    started = time.perf_counter()
    work(frames)
    if device.type != "cpu":
        torch.accelerator.synchronize()
    seconds = time.perf_counter() - started
    if device.type == "cuda":
        return seconds, torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


@cache
def _prepare(
    contender: Contender,
) -> tuple[Callable[[Tensor], object], Preprocessing, torch.device]:
    keep_freed_memory()
    name, subject, settings = contender
    if not settings:
        plain = Plain(subject)
        return plain.step if "step" in name else plain.infer, plain.preprocessing, plain.device
    model = Model(subject.checkpoint(), subject.device, subject.precision)
    stream = Stream(model, min_batch=1, **dict(settings))

    def ours(frames: Tensor) -> None:
        answering = pipeline.answer(model, stream.state, Frames.of(frames), waits=True)
        answer, state = run_sync(model, answering)
        stream.state = run_sync(model, pipeline.learn(model, state, answer.update))

    return ours, model.preprocessing, model.device
