"""Pictures of a segmenter's or a detector's answers."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from evaluation.answers import Answered, AnsweredBoxes
from m2a.data.box_scores import CLASS, CONFIDENCE, CROWD
from m2a.data.boxes import BoxRows
from m2a.data.palette import PALETTE, colourise
from m2a.media import read_image

FOR_EACH_DOMAIN = 3
BOX_PANEL_SIDE = 640  # at which the boxes' labels can be read
TITLE_BAND = 32  # keeps a title clear of the labels
Panels = tuple[Image.Image, Image.Image, Image.Image]  # the frame, the truth and the answer


def save_overlay(answered: Answered, run: str, folder: Path, labels: Sequence[str]) -> None:
    """For a few frames of each stage: the frame, the truth and the answer, side by side."""
    frames = answered.stage.frames
    chosen = np.linspace(0, len(frames) - 1, FOR_EACH_DOMAIN + 1)[1:].round()
    has_no_place = answered.truth.ndim < 2  # a class, or tags
    if has_no_place or not answered.stage.scored or answered.place not in chosen:
        return
    frame = read_image(frames[answered.place].read())
    panels = (
        _with_boxes(frame, answered, labels)
        if isinstance(answered, AnsweredBoxes)
        else _with_masks(frame, answered)
    )
    width, height = panels[0].size
    sheet = Image.new("RGB", (width * len(panels), height))
    for place, (title, panel) in enumerate(zip(("frame", "truth", run), panels, strict=True)):
        sheet.paste(panel, (place * width, 0))
        ImageDraw.Draw(sheet).text(
            (place * width + 8, 6), title, font_size=18, stroke_width=2, stroke_fill="black"
        )
    folder.mkdir(parents=True, exist_ok=True)
    sheet.save(folder / f"{answered.stage.name} {answered.place} {run}.png".replace(" ", "-"))


def _with_masks(frame: Image.Image, answered: Answered) -> Panels:
    frame = frame.resize(answered.truth.shape[::-1])

    def tinted(classes: np.ndarray) -> Image.Image:
        colours = colourise(Image.fromarray(classes.astype(np.uint8))).convert("RGB")
        blend = Image.blend(frame, colours, 0.6)
        return Image.composite(blend, frame, Image.fromarray(classes >= 0))

    return frame, tinted(answered.truth), tinted(answered.predicted)


def _with_boxes(frame: Image.Image, answered: AnsweredBoxes, labels: Sequence[str]) -> Panels:
    scale = BOX_PANEL_SIDE / max(frame.size)
    frame = frame.resize((max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)))
    true, found = answered.truth, answered.counted[::-1]  # the most confident is drawn on top
    true_names = [labels[int(row[CLASS])] + " (crowd)" * bool(row[CROWD]) for row in true]
    found_names = [f"{labels[int(row[CLASS])]} {row[CONFIDENCE]:.2f}" for row in found]
    return (
        _boxed(frame, true[:0], []),
        _boxed(frame, true, true_names),
        _boxed(frame, found, found_names),
    )


def _boxed(frame: Image.Image, rows: BoxRows, names: Sequence[str]) -> Image.Image:
    panel, font = frame.copy(), ImageFont.load_default(12)
    draw = ImageDraw.Draw(panel)
    for row, name in zip(rows, names, strict=True):
        left, top, right, bottom = row[:4] * (panel.size * 2)
        start = 3 * (int(row[CLASS]) % 256)
        colour = tuple(PALETTE[start : start + 3])
        draw.rectangle((left, top, max(left, right), max(top, bottom)), outline=colour, width=2)
        length = font.getlength(name) + 4
        x, y = max(min(left, panel.width - length), 0), max(top - 14, 0)
        draw.rectangle((x, y, x + length, y + 14), colour)
        is_light = np.dot(colour, (0.3, 0.6, 0.1)) > 128
        draw.text((x + 2, y), name, "black" if is_light else "white", font)
    return ImageOps.expand(panel, (0, TITLE_BAND, 0, 0))
