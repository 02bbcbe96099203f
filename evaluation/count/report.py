"""What was counted: for the terminal, and as one page that needs no other file."""

import base64
from datetime import timedelta
from io import BytesIO

from jinja2 import Environment, PackageLoader
from rich.console import Group
from rich.table import Table

from evaluation.charts import chart_style, data_uri
from evaluation.count.counting import Counted
from evaluation.count.drawing import Pen, track_colour
from evaluation.count.plots import figures
from evaluation.count.scoring import Score

LONGEST_SIDE = 1280


def summary(counted: Counted, score: Score | None) -> Group:
    header, *rows = _totals(counted, score)
    table = Table(*header)
    for row in rows:
        table.add_row(*row)
    return Group(*[table] * bool(rows), *_sentences(counted, score))


def page(counted: Counted, score: Score | None) -> str:
    with chart_style():
        charts = [(chart.get_suptitle(), data_uri(chart)) for chart in figures(counted)]
    templates = Environment(loader=PackageLoader("evaluation.count", ""), autoescape=True)
    return templates.get_template("report.html").render(
        name=counted.recording.name,
        sentences=_sentences(counted, score),
        totals=_totals(counted, score),
        scene=_scene(counted),
        charts=charts,
    )


def _sentences(counted: Counted, score: Score | None) -> list[str]:
    stream, stated = counted.stream, 0 if counted.failure else counted.recording.seconds
    length = timedelta(seconds=round(max(counted.last.time, stated)))
    found = [
        f"Crossings in {length} of video: {stream.counts.total():,}."
        if counted.places
        else "Nothing is counted without a --line or a --zone, so there are only tracks."
    ]
    if counted.failure:
        found.append(f"This is only a part: {str(counted.failure) or 'it was interrupted'}.")
    of_all = "" if counted.fps else f" of {counted.frames:,}"
    return [
        *found,
        *([score.sentence] if score else []),
        f"The detector ran on {counted.detected_frames:,}{of_all} frames, and counting took "
        f"{counted.seconds_taken:.1f} s.",
    ]


def _totals(counted: Counted, score: Score | None) -> list[list[str]]:
    """With its header. The true counts are of all classes, and stand in a place's first row."""
    counts, rows = counted.stream.counts, []
    for place in counted.places:
        labels = sorted({label for own, _, label in counts if own == place}) or [""]
        for label in labels:
            row = [place, label, *(str(counts[place, way, label]) for way in ("in", "out"))]
            true = [str(score.true[place, way]) for way in ("in", "out")] if score else []
            rows.append(row + (true if label == labels[0] else [""] * len(true)))
    return [["place", "class", "in", "out", *["true in", "true out"] * bool(score)], *rows]


def _scene(counted: Counted) -> str:
    pen = Pen(image := counted.picture.point(lambda level: 0.7 * level))
    for track, points in counted.trails.items():
        pen.draw.line(points, track_colour(track), max(1, pen.unit // 2))
    pen.places(counted.stream.settings)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(file := BytesIO(), "JPEG", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
