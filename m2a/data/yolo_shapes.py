"""What the numbers on YOLO's lines are. No line says, so a data set's lines are read together.

After the class comes a box, a polygon, or a box and keypoints. Predictions may then have a
confidence, and then a track's id.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from m2a.data.boxes import Corners, around, from_centre
from m2a.data.files import Note
from m2a.errors import DataError

FARTHEST = 1.5  # a share beyond this is no slip of the hand
SLACK = 0.02  # of the frame, by which a point may miss its box
KEYPOINT_SHARE = 0.25  # of the lines; few polygons pass for a box with points in it


@dataclass(frozen=True)
class Line:
    where: str
    values: Sequence[float]  # after the class


def read_shapes(lines: Sequence[Line], has_keypoints: bool, note: Note) -> list[Corners]:
    """The box of each line."""
    if short := [line for line in lines if len(line.values) < 4]:
        raise DataError(
            f"{short[0].where} has {len(short[0].values)} numbers after the class; a box has 4, "
            "and a polygon has an x and a y for each corner"
        )
    if has_keypoints:
        return [_corners(line.values[:4], line.where) for line in lines]
    _check_keypoints(lines)
    polygons = [line for line in lines if len(line.values) > 5]
    even = [line for line in polygons if len(line.values) % 2 == 0]
    has_bare_polygons = not all(map(_may_be_tracked, even))
    tracked = _tracked(even)
    if tracked:
        note(f"taken to end in a confidence and a track's id: {min(tracked)}, and lines like it")
    elif even and all(len(line.values) == 6 for line in lines):
        where = f"{even[0].where}, and all others"
        note(f"taken for a triangle, and not for a box and two more numbers: {where}")
    shapes = []
    for line in lines:
        if len(line.values) % 2:
            line = _without_last(line, has_bare_polygons)
        values = line.values[:-2] if line.where in tracked else line.values
        shapes.append(_corners(values, line.where))
    return shapes


def _without_last(line: Line, has_bare_polygons: bool) -> Line:
    """Whether it is a confidence or an id, the box is the same."""
    *values, last = line.values
    if last % 1 and not 0 < last < 1:
        raise DataError(
            f"{line.where} ends in {last:g}, which is neither a confidence nor a track's id; if "
            "it is a rotation, export the box's four corners (Ultralytics' OBB)"
        )
    is_cut = has_bare_polygons and last % 1 and len(values) > 4
    if is_cut or (len(values) == 6 and _may_be_tracked(replace(line, values=values))):
        raise DataError(
            f"{line.where} has {len(line.values)} numbers after the class; a polygon has an x and "
            "a y for each corner, and only a confidence and a track's id may follow a box"
        )
    return replace(line, values=values)


def _tracked(lines: Sequence[Line]) -> set[str]:
    """Where the last two numbers are no corner. An id of 0 or 1 could be the frame's edge."""
    possible = list(filter(_may_be_tracked, lines))
    sure = [line for line in possible if max(line.values[-2:]) > FARTHEST]
    if not sure and len(possible) < len(lines):
        return set()
    if sure and len(possible) == len(lines):
        return {line.where for line in lines}
    tracked = {line.where for line in sure}
    for line in (line for line in possible if line.where not in tracked):
        values, edge = line.values[:-2], line.values[-1]
        if len(values) == 4 and len(possible) == len(lines):
            tracked.add(line.where)  # since no set holds only triangles that end on an edge
        elif len(values) == 4 or not (
            edge in (values[1], values[-1]) or around(values) == around(line.values)
        ):
            raise DataError(
                f"{line.where} ends in {line.values[-2]:g} {edge:g}, which may be a corner, or a "
                "confidence and a track's id; save the labels without the ids, or as boxes"
            )
    return tracked


def _may_be_tracked(line: Line) -> bool:
    *shape, confidence, track = line.values
    if len(shape) == 4 and track % 1:
        confidence, track = track, confidence  # as some trackers write them
    if track % 1 or not 0 <= confidence <= 1:
        return False
    return len(shape) > 4 or abs(track) > FARTHEST or track < 0 or _is_in_frame(from_centre(shape))


def _check_keypoints(lines: Sequence[Line]) -> None:
    posed = [line for line in lines if _looks_posed(line.values)]
    if len(posed) > KEYPOINT_SHARE * len(lines):
        raise DataError(
            f"{posed[0].where} looks like a box and keypoints, and not like a polygon; give their "
            "kpt_shape in a data.yaml, as in `kpt_shape: [17, 3]`"
        )


def _looks_posed(values: Sequence[float]) -> bool:
    """Keypoints lie in their box, or at 0, 0. Read as a polygon, such a line reaches out of it."""
    if len(values) < 6 or not _is_in_frame(box := from_centre(values[:4])):
        return False
    if 2 in values[6:-1:3]:  # a keypoint's flag for `visible`
        return True
    for end in range(max(len(values) - 2, 6), len(values) + 1):
        if _holds(box, around(values[: end - end % 2])):
            continue
        for step in (step for step in (2, 3) if (end - 4) % step == 0):
            pairs = zip(values[4:end:step], values[5:end:step], strict=True)
            points = [value for pair in pairs if any(pair) for value in pair]
            # One point is too little to tell by, unless nothing else follows the box.
            is_enough = len(points) > 2 or (points and end == len(values))
            if is_enough and _holds(box, around(points)):
                return True
    return False


def _corners(values: Sequence[float], where: str) -> Corners:
    if (farthest := max(values, key=abs)) > FARTHEST or farthest < -FARTHEST:
        raise DataError(
            f"{where} has {farthest:g}, which looks like pixels; divide by the image's width and "
            "height, since YOLO's values are shares from 0 to 1"
        )
    if len(values) > 4:
        return around(values)
    if min(values[2:]) < 0:
        raise DataError(f"{where} has a negative size; a box is its centre, width and height")
    return from_centre(values)


def _is_in_frame(box: Corners) -> bool:
    return _holds((0, 0, 1, 1), box)


def _holds(outer: Corners, inner: Corners) -> bool:
    return all(
        outer[n] - SLACK <= inner[n] and inner[n + 2] <= outer[n + 2] + SLACK for n in (0, 1)
    )
