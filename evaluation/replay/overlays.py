"""Pictures of a segmenter's answers."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from evaluation.play import Answered
from m2a.data.palette import colourise
from m2a.data.samples import Mask
from m2a.images import read_image

FOR_EACH_DOMAIN = 3


def save_overlay(answered: Answered, run: str, folder: Path) -> None:
    """For a few frames of each stage: the frame, the truth and the answer, side by side."""
    frames = answered.stage.frames
    chosen = np.linspace(0, len(frames) - 1, FOR_EACH_DOMAIN + 1)[1:].round()
    has_mask = isinstance(frames[answered.place].truth, Mask)
    if not has_mask or not answered.stage.scored or answered.place not in chosen:
        return
    frame = read_image(frames[answered.place].read()).resize(answered.truth.shape[::-1])
    panels = {"frame": frame}
    for title, classes in (("truth", answered.truth), (run, answered.predicted)):
        colours = colourise(Image.fromarray(classes.astype(np.uint8))).convert("RGB")
        panels[title] = Image.composite(
            Image.blend(frame, colours, 0.6), frame, Image.fromarray(classes >= 0)
        )
    sheet = Image.new("RGB", (frame.width * len(panels), frame.height))
    for place, (title, panel) in enumerate(panels.items()):
        sheet.paste(panel, (place * frame.width, 0))
        ImageDraw.Draw(sheet).text(
            (place * frame.width + 8, 6), title, font_size=18, stroke_width=2, stroke_fill="black"
        )
    folder.mkdir(parents=True, exist_ok=True)
    sheet.save(folder / f"{answered.stage.name} {answered.place} {run}.png".replace(" ", "-"))
