"""One run's scores so far, and pictures of a few of its answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from evaluation.client import Batch
from evaluation.footage import Frame, Stage
from evaluation.results import MEANS, Run
from evaluation.scoring.base import Scorer

OVERLAYS = 3  # of each stage


class Scorecard:
    def __init__(self, stages: Sequence[Stage], scorer: Scorer) -> None:
        self.batches, self.frames, self.seconds = 0, 0, 0.0
        self.passes = [0, 0]  # forward and backward
        self._stages = [stage for stage in stages if stage.scored]
        frames = defaultdict[str, list[Frame]](list)
        for stage in self._stages:
            frames[stage.name] += stage.frames
        self._scorers = {name: replace(scorer, frames=each) for name, each in frames.items()}
        self._errors = {name: bytearray() for name in frames}

    def add(self, batch: Batch) -> None:
        frames, (forward, backward) = len(batch.answers), batch.passes
        self.batches += 1
        self.frames += frames
        self.seconds += batch.seconds
        self.passes = [self.passes[0] + frames + forward, self.passes[1] + backward]
        for answer in batch.answers if batch.stage.scored else []:
            self._scorers[batch.stage.name].add(answer)
            self._errors[batch.stage.name].append(min(round(answer.error), 255))

    def scores(self) -> Run:
        """Means weigh every domain alike."""
        domains = [
            {"name": name, "samples": len(scorer.frames), **scorer.figures()}
            for name, scorer in self._scorers.items()
        ]
        return {
            **{MEANS[key]: fmean(d[key] for d in domains) for key in MEANS if key in domains[0]},
            "domains": domains,
            "seconds": round(self.seconds, 3),
            "forward_passes": self.passes[0] / self.frames,
            "backward_passes": self.passes[1] / self.frames,
            "stages": [{"name": stage.name, "frames": len(stage.frames)} for stage in self._stages],
            "frame_errors": {name: errors.hex() for name, errors in self._errors.items()},
        }

    def to_json(self) -> dict[str, Any]:
        return {
            "counts": [self.batches, self.frames, self.seconds, self.passes],
            "domains": {n: [*s.to_json(), self._errors[n].hex()] for n, s in self._scorers.items()},
        }

    def restore(self, stored: Mapping[str, Any]) -> None:
        self.batches, self.frames, self.seconds, self.passes = stored["counts"]
        for name, scorer in self._scorers.items():
            *own, errors = stored["domains"][name]
            scorer.restore(own)
            self._errors[name] = bytearray.fromhex(errors)


def save_overlays(scorer: Scorer, batch: Batch, run: str, folder: Path) -> None:
    """The frame, the truth and the answer, side by side."""
    stage = batch.stage
    chosen = np.linspace(0, len(stage.frames) - 1, OVERLAYS + 1)[1:].round()
    for place, answer in enumerate(batch.answers if stage.scored else [], batch.start):
        if place in chosen and (panels := scorer.draw(stage.frames[place].read(), answer)):
            for title, panel in zip(("frame", "truth", run), panels, strict=True):
                draw = ImageDraw.Draw(panel)
                draw.text((8, 6), title, font_size=18, stroke_width=2, stroke_fill="black")
            folder.mkdir(parents=True, exist_ok=True)
            name = f"{stage.name} {place} {run}.png".replace(" ", "-").replace("/", "-")
            Image.fromarray(np.hstack(list(map(np.asarray, panels)))).save(folder / name)
