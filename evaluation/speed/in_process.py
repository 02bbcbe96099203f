"""Inference and steps without a server. It needs only torch, timm and pydantic."""

import resource
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache
from itertools import count, product
from multiprocessing import get_context
from statistics import mean, median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from evaluation.speed.plain import Plain
from evaluation.speed.subject import Figures, Subject, Timing, against_first, pictures
from m2a import pipeline
from m2a.frames import Frames
from m2a.models.hardware import keep_freed_memory
from m2a.models.passes import run_sync
from m2a.models.preprocessing import Preprocessing
from m2a.state.stream import State
from m2a.stream import Stream

DEFAULT = "the default stream"
MOST_SETTLING_FRAMES = 1024


class Contender(NamedTuple):
    name: str
    subject: Subject
    settings: tuple[tuple[str, Any], ...] = ()  # of our stream; timm's has none
    settles: bool = False  # whether its stream first runs until it has


def steps(subject: Subject, options: Namespace) -> Figures:
    """Each contender has a process, for its own peak memory. They take turns, batch by batch."""
    frozen, unguarded, guarded = (("method", "source"),), (("guard", False),), (("guard", True),)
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
        Contender("our step, guarded", subject, (("budget", 1),)),
        Contender(DEFAULT, subject, guarded),
        Contender("the default, settled", subject, guarded, settles=True),
        *(Contender(f"guarded, budget {b}", subject, (("budget", b),)) for b in options.budgets),
    ]
    processes = get_context("forkserver" if subject.device == "cpu" else "spawn")  # GPUs can't fork
    processes.set_forkserver_preload([__name__])
    timings = {each.name: Timing() for each in contenders}
    with ExitStack() as stack:
        pools = {it: stack.enter_context(ProcessPoolExecutor(1, processes)) for it in contenders}
        for number, contender in product(range(1 + options.rounds), contenders):
            batch = pools[contender].submit(_one_batch, contender, options, number)
            timing = timings[contender.name]
            seconds, timing.peak_bytes = batch.result()
            if number:  # the first warms up
                timing.seconds.append(seconds)
                usual = mean if contender.name == DEFAULT else median  # whose full steps are few
                timing.frames_per_second = options.batch_size / usual(timing.seconds)
    return against_first(timings)


def _one_batch(contender: Contender, options: Namespace, number: int) -> tuple[float, int]:
    (work, preprocessing, device), size = _prepare(contender), options.batch_size

    def batch(place: int) -> Tensor:
        return pictures(preprocessing, range(place * size, (place + 1) * size), options.photos)

    for place in count(1 + options.rounds) if contender.settles and not number else ():
        state = work(batch(place))
        if state.effort.is_settled or state.answers.frames >= MOST_SETTLING_FRAMES:
            break
    frames, started = batch(number), time.perf_counter()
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
) -> tuple[Callable[[Tensor], Any], Preprocessing, torch.device]:
    keep_freed_memory()
    name, subject, settings, _ = contender
    if not settings:
        plain = Plain(subject)
        return plain.step if "step" in name else plain.infer, plain.preprocessing, plain.device
    model = subject.load()
    stream = Stream(model, min_batch=1, **dict(settings))

    def ours(frames: Tensor) -> State:
        answering = pipeline.answer(model, stream.state, Frames.of(frames), waits=True)
        answer, state = run_sync(model, answering)
        stream.state = run_sync(model, pipeline.learn(model, state, answer.update))
        return stream.state

    return ours, model.preprocessing, model.device
