"""The hard streams, made from any labelled frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

from evaluation.corruptions import CLEAN
from evaluation.footage import Frame, Stage, corrupted, frames_of, shuffled
from evaluation.gauntlet.cameras import FOG_SHARE, NIGHT_LIGHT, black, filmed, sensor_noise
from evaluation.gauntlet.real import real_samples
from evaluation.scoring.base import Scorer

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
PASSES = 10


class Footage:
    """The user's frames, in their own order if they have one."""

    def __init__(self, data: Path, scorer: Scorer, frames: int, conditions: str, seed: int) -> None:
        found = frames_of(real_samples(data, frames), scorer)
        has_no_order = data.is_dir() and isinstance(found[0].truth, int)
        self.all = shuffled(found, seed) if has_no_order else found
        self.camera = self.all[:frames]
        self.shuffled = shuffled(self.camera, seed)
        self.conditions = CONDITIONS[conditions] | {"clean": (CLEAN, 1)}

    def under(self, condition: str, frames: Sequence[Frame]) -> Stage:
        return Stage(condition, corrupted(frames, *self.conditions[condition]))

    def part(self, condition: str, start: float, end: float) -> Stage:
        frames = self.camera[round(start * len(self.camera)) : round(end * len(self.camera))]
        return self.under(condition, frames)


Trial = Callable[[Footage], list[Stage]]


def in_turn(*conditions: str) -> Trial:
    """Each for an equal share of the frames."""
    count = len(conditions)
    return lambda f: [f.part(each, n / count, (n + 1) / count) for n, each in enumerate(conditions)]


def one_class_then_all(footage: Footage) -> list[Stage]:
    commonest = mode(map(_class, footage.all))
    alone = [frame for frame in footage.all if _class(frame) == commonest]
    everyone = footage.shuffled[: len(footage.camera) // 2]
    return [footage.under("noise", alone[: len(everyone)]), footage.under("noise", everyone)]


def interrupted(footage: Footage, picture: Callable[[int, Path], bytes] | None) -> list[Stage]:
    """Half as many useless frames as real ones, after the first third. They aren't scored."""
    before, after = footage.part("noise", 0, 1 / 3), footage.part("noise", 1 / 3, 1)
    useless = [
        replace(last, reader=partial(picture, number)) if picture else last
        for last in before.frames[-1:]
        for number in range(len(footage.camera) // 2)
    ]
    return [before, Stage("trouble", useless, scored=False), after]


def as_filmed(frames: Sequence[Frame], start: int = 0, **how: Any) -> list[Frame]:
    return [
        replace(frame, reader=partial(filmed, number, **how))
        for number, frame in enumerate(frames, start)
    ]


def fixed_cameras(footage: Footage, clear: int, foggy: int) -> list[Stage]:
    """Each picture is a new camera's one view, for that many frames."""
    views = footage.shuffled[: max(len(footage.camera) // (clear + foggy), 1)]
    return [
        Stage(
            "fixed",
            as_filmed([view] * clear) + as_filmed([view] * foggy, clear, fog=FOG_SHARE),
            reset=True,
        )
        for view in views
    ]


def days_and_nights(footage: Footage) -> list[Stage]:
    quarters = (footage.part("clean", n / 4, (n + 1) / 4).frames for n in range(4))
    return [
        Stage("night" if n % 2 else "day", as_filmed(frames, light=NIGHT_LIGHT if n % 2 else 1))
        for n, frames in enumerate(quarters)
    ]


def with_visitors(footage: Footage) -> list[Stage]:
    """One frame of another class after every eight of the commonest."""
    commonest = mode(map(_class, footage.all))
    usual = [frame for frame in footage.all if _class(frame) == commonest]
    visitors = (frame for frame in footage.shuffled if _class(frame) != commonest)
    runs = (usual[start : start + 8] for start in range(0, len(usual), 8))
    frames = [frame for run in runs for frame in (*run, *islice(visitors, 1))]
    return [Stage("clean", frames[: len(footage.camera)])]


def changed(footage: Footage, **settings: Any) -> list[Stage]:
    before, after = footage.part("noise", 0, 1 / 8), footage.part("noise", 1 / 8, 1)
    return [before, replace(after, settings=settings)]


def _class(frame: Frame) -> int | tuple[int, ...]:
    return frame.truth if isinstance(frame.truth, int | tuple) else 0


TRIALS: dict[str, Trial] = {
    **{name: in_turn(name) for name in ("clean", "noise", "blur", "fog", "contrast")},
    "shuffled-noise": lambda f: [f.under("noise", f.shuffled)],
    "shuffled-contrast": lambda f: [f.under("contrast", f.shuffled)],
    "sorted-noise": lambda f: [f.under("noise", sorted(f.camera, key=_class))],
    "one-class": one_class_then_all,
    "abrupt": in_turn("noise", "contrast", "blur", "clean", "fog", "noise", "clean", "contrast"),
    "clean-again": lambda f: [f.part("fog", 0, 3 / 4), f.part("clean", 3 / 4, 1)],
    "black-night": partial(interrupted, picture=black),
    "noisy-night": partial(interrupted, picture=sensor_noise),
    "stuck": partial(interrupted, picture=None),
    "single-frames": in_turn("contrast"),
    "high-freq": partial(changed, family="high-freq"),
    "pixel": partial(changed, family="pixel"),
    "fast-rate": partial(changed, learning_rate=1e-2),
    "age": lambda f: [f.part("noise", 0, 1 / 4)] * PASSES,
    "visitors": with_visitors,
    "nights": days_and_nights,
    "fixed": partial(fixed_cameras, clear=32, foggy=0),
    "fixed-fog": partial(fixed_cameras, clear=16, foggy=32),
}
BATCH_SIZES = dict.fromkeys(TRIALS, 16) | {"single-frames": 1, "fixed": 4, "fixed-fog": 4}
