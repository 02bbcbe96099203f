"""What a frame costs beside the network: watching, the equaliser, the stages and the answer."""

import time
from argparse import Namespace
from collections.abc import Sequence
from statistics import median
from unittest.mock import patch

import torch
from torch import Tensor

from evaluation.speed.subject import Figures, Subject, pictures
from m2a import pipeline
from m2a.frames import Frames
from m2a.models.backends.base import Outcome, Pass
from m2a.models.hardware import keep_freed_memory, one_torch_thread
from m2a.models.model import Model
from m2a.models.passes import run_sync
from m2a.stream import Stream

FRAMES = 256
MURK, MURKY_CONTRAST, NOISE = (25, 64, 38), 0.45, 15


def measure(subject: Subject, options: Namespace) -> Figures:
    """Single frames on one thread, with learning off. The network's outputs are played back."""
    keep_freed_memory()
    model = subject.load()
    clean = pictures(model.preprocessing, range(FRAMES), options.photos)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    murk = torch.tensor(MURK)[:, None, None]
    cameras = {
        "many views": clean,
        "one view": clean[:1] + 2 * noise,
        "many views in murk": MURKY_CONTRAST * clean + murk + NOISE * noise,
    }
    passes = [Pass([model.backend.normalise(each[None])], model.source) for each in clean[:16]]
    outcomes = model.backend.run(passes)
    for name, levels in cameras.items():
        stream, frames = Stream(model, budget=0), levels.clamp(0, 255).byte()
        with one_torch_thread():
            _, *rounds = (_play(model, stream, frames, outcomes) for _ in range(1 + options.rounds))
        repairs = int(stream.state.equaliser.is_repairing)
        yield name, {"ms": 1000 * median(rounds), "repairs": repairs}


def _play(model: Model, stream: Stream, frames: Tensor, outcomes: Sequence[Outcome]) -> float:
    def played_back(passes: Sequence[Pass]) -> list[Outcome]:
        return [outcomes[stream.state.answers.frames % len(outcomes)]]

    with patch.object(model.backend, "run", played_back):
        started = time.thread_time()
        for frame in frames.split(1):
            answer, state = run_sync(model, pipeline.answer(model, stream.state, Frames.of(frame)))
            answer.result(0)
            stream.state = run_sync(model, pipeline.learn(model, state))
        return (time.thread_time() - started) / len(frames)
