"""The hard streams, made from any labelled frames."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evaluation.benchmarks.base import Frame, shuffled
from evaluation.benchmarks.folder import Scene, frames_of, scenes_of
from evaluation.corruptions import CLEAN
from evaluation.protocols import Stage
from evaluation.scoring.base import Scorer
from m2a.data.samples import find_samples
from m2a.media import encode_png

# Each condition's corruption and severity. The guard was tuned under the first set only.
CONDITIONS = {
    "usual": {
        "noise": ("gaussian_noise", 3),
        "blur": ("defocus_blur", 3),
        "fog": ("fog", 3),
        "contrast": ("contrast", 4),
    },
    "other": {
        "noise": ("impulse_noise", 4),
        "blur": ("motion_blur", 5),
        "fog": ("frost", 3),
        "contrast": ("contrast", 5),
    },
}
NIGHT_SIDE = 224
PASSES = 10


class Footage:
    """The user's frames, in their own order if they have one."""

    def __init__(self, data: Path, scorer: Scorer, frames: int, conditions: str, seed: int) -> None:
        scenes = scenes_of(find_samples(data), scorer)
        has_no_order = data.is_dir() and isinstance(scenes[0][1], int)
        self.all = shuffled(scenes, seed) if has_no_order else scenes
        self.camera = self.all[:frames]
        self.shuffled = shuffled(self.camera, seed)
        self.sorted = sorted(self.camera, key=_class)
        self.conditions = CONDITIONS[conditions] | {"clean": (CLEAN, 1)}

    def under(self, condition: str, scenes: Sequence[Scene], **stage: Any) -> Stage:
        return Stage(condition, frames_of(scenes, *self.conditions[condition]), **stage)

    def part(self, start: float, end: float) -> list[Scene]:
        return self.camera[round(start * len(self.camera)) : round(end * len(self.camera))]


@dataclass(frozen=True)
class Trial:
    stages: Callable[[Footage], list[Stage]]
    batch_size: int = 16


def steady(order: str, condition: str) -> Trial:
    return Trial(lambda footage: [footage.under(condition, getattr(footage, order))])


def one_class_then_all(footage: Footage) -> list[Stage]:
    commonest = Counter(map(_class, footage.all)).most_common(1)[0][0]
    alone = [scene for scene in footage.all if _class(scene) == commonest]
    everyone = footage.shuffled[: len(footage.camera) // 2]
    return [footage.under("noise", alone[: len(everyone)]), footage.under("noise", everyone)]


def abrupt_changes(footage: Footage) -> list[Stage]:
    turns = ["noise", "contrast", "blur", "clean", "fog", "noise", "clean", "contrast"]
    return [
        footage.under(turn, footage.part(n / len(turns), (n + 1) / len(turns)))
        for n, turn in enumerate(turns)
    ]


def clean_again(footage: Footage) -> list[Stage]:
    return [
        footage.under("fog", footage.part(0, 3 / 4)),
        footage.under("clean", footage.part(3 / 4, 1)),
    ]


def interruption_trial(picture: Callable[[Frame, int], bytes]) -> Trial:
    """Half as many useless frames as real ones, after the first third. They aren't scored."""

    def stages(footage: Footage) -> list[Stage]:
        before = footage.under("noise", footage.part(0, 1 / 3))
        useless = [
            replace(last, read=partial(picture, last, number))
            for last in before.frames[-1:]
            for number in range(len(footage.camera) // 2)
        ]
        return [
            before,
            Stage("trouble", useless, scored=False),
            footage.under("noise", footage.part(1 / 3, 1)),
        ]

    return Trial(stages)


def black(last: Frame, number: int) -> bytes:
    return encode_png(Image.new("RGB", (NIGHT_SIDE, NIGHT_SIDE)))


def sensor_noise(last: Frame, number: int) -> bytes:
    pixels = np.random.default_rng(number).normal(40, 30, (NIGHT_SIDE, NIGHT_SIDE, 3))
    return encode_png(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))


def settings_change_trial(**settings: Any) -> Trial:
    return Trial(
        lambda footage: [
            footage.under("noise", footage.part(0, 1 / 8)),
            footage.under("noise", footage.part(1 / 8, 1), settings=settings),
        ]
    )


def _class(scene: Scene) -> int | tuple[int, ...]:
    return scene[1] if isinstance(scene[1], int | tuple) else 0


TRIALS = {
    **{name: steady("camera", name) for name in ("clean", "noise", "blur", "fog", "contrast")},
    "shuffled-noise": steady("shuffled", "noise"),
    "shuffled-contrast": steady("shuffled", "contrast"),
    "sorted-noise": steady("sorted", "noise"),
    "one-class": Trial(one_class_then_all),
    "abrupt": Trial(abrupt_changes),
    "clean-again": Trial(clean_again),
    "black-night": interruption_trial(black),
    "noisy-night": interruption_trial(sensor_noise),
    "stuck": interruption_trial(lambda last, number: last.read()),
    "single-frames": replace(steady("camera", "contrast"), batch_size=1),
    "high-freq": settings_change_trial(family="high-freq"),
    "pixel": settings_change_trial(family="pixel"),
    "fast-rate": settings_change_trial(learning_rate=1e-2),
    "age": Trial(lambda footage: [footage.under("noise", footage.part(0, 1 / 4))] * PASSES),
}
