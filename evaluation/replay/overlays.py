"""Pictures of a segmenter's or a detector's answers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from evaluation.play import Batch
from evaluation.scoring.base import Scorer

FOR_EACH_DOMAIN = 3


def save_overlays(scorer: Scorer, batch: Batch, run: str, folder: Path) -> None:
    """For a few frames of each stage: the frame, the truth and the answer, side by side."""
    stage = batch.stage
    chosen = np.linspace(0, len(stage.frames) - 1, FOR_EACH_DOMAIN + 1)[1:].round()
    for place, answer in enumerate(batch.answers if stage.scored else [], batch.start):
        if place in chosen and (panels := scorer.draw(stage.frames[place].read(), answer)):
            for title, panel in zip(("frame", "truth", run), panels, strict=True):
                draw = ImageDraw.Draw(panel)
                draw.text((8, 6), title, font_size=18, stroke_width=2, stroke_fill="black")
            folder.mkdir(parents=True, exist_ok=True)
            name = f"{stage.name} {place} {run}.png".replace(" ", "-").replace("/", "-")
            Image.fromarray(np.hstack(list(map(np.asarray, panels)))).save(folder / name)
