"""What the numbers on YOLO's lines are. No line says, so a data set's lines are read together.

After the class comes a box, a polygon, or a box and keypoints. Predictions may then have a
confidence, and then a track's id.
"""

from collections.abc import Sequence

from m2a.data.boxes import Corners, around, from_centre
from m2a.data.files import Note
from m2a.errors import DataError

FARTHEST = 1.5  # a share beyond this is no slip of the hand
SLACK = 0.02  # of the frame, by which a point may miss its box
KEYPOINT_SHARE = 0.25  # of the lines; few polygons pass for a box with points in it

Lines = dict[str, list[float]]  # the numbers after the class, by where they stand


def read_shapes(lines: Lines, has_keypoints: bool, note: Note) -> dict[str, Corners]:
    """The box of each line."""
    if short := [where for where, values in lines.items() if len(values) < 4]:
        raise DataError(
            f"{short[0]} has {len(lines[short[0]])} numbers after the class; a box has 4, and a "
            "polygon has an x and a y for each corner"
        )
    if has_keypoints:
        return {where: _corners(values[:4], where) for where, values in lines.items()}
    posed = [where for where, values in lines.items() if _looks_posed(values)]
    if len(posed) > KEYPOINT_SHARE * len(lines):
        raise DataError(
            f"{posed[0]} looks like a box and keypoints, and not like a polygon; give their "
            "kpt_shape in a data.yaml, as in `kpt_shape: [17, 3]`"
        )
    even = {where: v for where, v in lines.items() if len(v) > 5 and len(v) % 2 == 0}
    has_bare_polygons = not all(map(_may_be_tracked, even.values()))
    if tracked := _tracked(even):
        note(f"taken to end in a confidence and a track's id: {min(tracked)}, and lines like it")
    elif even and all(len(values) == 6 for values in lines.values()):
        where = f"{next(iter(even))}, and all others"
        note(f"taken for a triangle, and not for a box and two more numbers: {where}")
    shapes = {}
    for where, values in lines.items():
        if len(values) % 2:
            values = _without_last(values, where, has_bare_polygons)
        shapes[where] = _corners(values[:-2] if where in tracked else values, where)
    return shapes


def _without_last(values: list[float], where: str, has_bare_polygons: bool) -> list[float]:
    """Whether it is a confidence or an id, the box is the same."""
    *shape, last = values
    if last % 1 and not 0 < last < 1:
        raise DataError(
            f"{where} ends in {last:g}, which is neither a confidence nor a track's id; if it is "
            "a rotation, export the box's four corners (Ultralytics' OBB)"
        )
    is_cut = has_bare_polygons and last % 1 and len(shape) > 4
    if is_cut or (len(shape) == 6 and _may_be_tracked(shape)):
        raise DataError(
            f"{where} has {len(values)} numbers after the class; a polygon has an x and a y for "
            "each corner, and only a confidence and a track's id may follow a box"
        )
    return shape


def _tracked(lines: Lines) -> set[str]:
    """Where the last two numbers are no corner. An id of 0 or 1 could be the frame's edge."""
    possible = [where for where, values in lines.items() if _may_be_tracked(values)]
    sure = {where for where in possible if max(lines[where][-2:]) > FARTHEST}
    all_may_be = len(possible) == len(lines)
    if not (sure or all_may_be):
        return set()
    if sure and all_may_be:
        return set(lines)
    for where in (where for where in possible if where not in sure):
        *shape, confidence, edge = values = lines[where]
        is_corner = edge in (shape[1], shape[-1]) or around(shape) == around(values)
        if len(shape) == 4 and all_may_be:
            sure.add(where)  # since no set holds only triangles that end on an edge
        elif len(shape) == 4 or not is_corner:
            raise DataError(
                f"{where} ends in {confidence:g} {edge:g}, which may be a corner, or a confidence "
                "and a track's id; save the labels without the ids, or as boxes"
            )
    return sure


def _may_be_tracked(values: Sequence[float]) -> bool:
    *shape, confidence, track = values
    if len(shape) == 4 and track % 1:
        confidence, track = track, confidence  # as some trackers write them
    if track % 1 or not 0 <= confidence <= 1:
        return False
    return len(shape) > 4 or abs(track) > FARTHEST or track < 0 or _is_in_frame(from_centre(shape))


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
    if abs(farthest := max(values, key=abs)) > FARTHEST:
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
