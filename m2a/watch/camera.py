"""Following a camera frame by frame: whether it is live, fixed, by day or night, and degraded.

Only the reported fault depends on the frames' times. All that changes an answer counts frames, so
a replay gives the same answers at any speed.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch

from m2a.averages import moving_weight
from m2a.media.picture import Picture
from m2a.state.camera import Camera, Normal
from m2a.values import replace
from m2a.watch.normal import NORMAL_FRAMES, OTHER_LIGHT, Change, measures_of, with_frame

STUCK_SECONDS, STUCK_REPEATS = 5, 3
REFINED = 0.02  # of the cells, which an encoder may still change in a stuck picture
SETTLING_SECONDS = 2  # for a fault to be reported, and for its end
FRAME_SECONDS = 1 / 30, 1  # the least and the most that one frame counts for in that
UNTIMED_SECONDS = 1 / 8  # and what it counts for when its batch shares one time

VIEW_WINDOW = 32  # frames
STEADY = 0.6, 0.4  # a view is fixed from the first value, until it falls to the second
FAINTLY_ALIKE = 0.2  # as a view is to itself behind drifting fog
CRISPER_FRAMES, MOVED_FRAMES = 16, 300  # in a row, after which a view gets a new normal

LIGHT_WINDOW = 8, 1  # frames, of changing views and of a fixed one
NIGHT_LIGHT, DUSK_LIGHT = 40, 80


def observe(camera: Camera, picture: Picture, time: float) -> tuple[Camera, str, float]:
    """The camera after a frame, the frame's fault, and the seconds that it counts for."""
    seconds = max(time - camera.time, 0) if camera.frames else 0
    camera = _with_repeats(camera, picture, seconds)
    camera = replace(camera, frames=camera.frames + 1, time=time, is_flat=picture.is_flat)
    is_blank = picture.is_flat
    if not is_blank:
        camera, is_blank = _with_view(camera, picture)
    found = {
        "dark": picture.is_dark,
        "blank": is_blank,
        "stuck": _is_stuck(camera),
        "degraded": camera.is_degraded,
    }
    fault = next((name for name, holds in found.items() if holds), "")
    return camera, fault, min(max(seconds or UNTIMED_SECONDS, FRAME_SECONDS[0]), FRAME_SECONDS[1])


def settled(camera: Camera, faults: Sequence[str], durations: Sequence[float]) -> Camera:
    """The reported fault follows the frames' once they have insisted for a while."""
    if camera.frames == len(faults):  # nothing has been reported yet
        return replace(camera, fault=max(reversed(faults), key=faults.count))
    reported, unsettled = camera.fault, camera.unsettled_seconds
    for fault, seconds in zip(faults, durations, strict=True):
        unsettled = max(unsettled + (-seconds if fault == reported else seconds), 0)
        if fault != reported and unsettled >= SETTLING_SECONDS:
            reported, unsettled = fault, 0
    return replace(camera, fault=reported, unsettled_seconds=float(unsettled))


def is_night(normal: Normal) -> bool:
    return normal.light < math.sqrt(NIGHT_LIGHT * DUSK_LIGHT)


def _is_stuck(camera: Camera) -> bool:
    return camera.repeats >= STUCK_REPEATS and camera.repeated_seconds >= STUCK_SECONDS


def _with_repeats(camera: Camera, picture: Picture, seconds: float) -> Camera:
    """A live sensor's noise changes most cells, however still the scene is."""
    changes, cells = abs(picture.cells - camera.cells.numpy()), torch.from_numpy(picture.cells)
    if changes.max() < 1 and np.count_nonzero(changes) < REFINED * changes.size:
        repeated = camera.repeated_seconds + seconds
        return replace(camera, cells=cells, repeats=camera.repeats + 1, repeated_seconds=repeated)
    repeated = camera.repeated_seconds * _is_stuck(camera)  # it may be only a key frame
    return replace(camera, cells=cells, repeats=0, repeated_seconds=repeated)


def _with_view(camera: Camera, picture: Picture) -> tuple[Camera, bool]:
    """It also says whether something covers the view."""
    now = measures_of(picture)
    camera = _with_look(replace(camera, latest=now), picture)
    normal = camera.normal
    change = Change.between(normal, now) if camera.is_fixed and normal.frames else None
    is_degraded = bool(change and change.is_fault(camera.is_degraded))
    camera = _with_steadiness(replace(camera, is_degraded=is_degraded), picture)
    if not (change and camera.is_fixed):
        return camera.with_normal(with_frame(camera.normal, now)), False
    if change.is_covered:
        return camera, True
    if is_degraded:
        condition = change.contrast, change.sharpness, change.noise
        return replace(camera, condition=condition, strange_frames=0), False
    is_other_view = change.is_other_view and normal.frames >= NORMAL_FRAMES
    if not (is_other_view or change.is_crisper):
        return replace(camera.with_normal(with_frame(normal, now)), strange_frames=0), False
    if camera.strange_frames < (CRISPER_FRAMES if change.is_crisper else MOVED_FRAMES):
        return replace(camera, strange_frames=camera.strange_frames + 1), False
    has_moved = camera.has_moved or not change.is_crisper
    return replace(camera.with_normal(now), strange_frames=0, has_moved=has_moved), False


def _with_steadiness(camera: Camera, picture: Picture) -> Camera:
    layout, steadiness = camera.layout.numpy(), camera.steadiness
    if size := math.sqrt(layout @ layout):  # a save without footage has none
        likeness = float(picture.layout @ layout) / size
        likeness = 1 if camera.is_degraded and likeness > FAINTLY_ALIKE else likeness
        weight = moving_weight(1, max(camera.views - 1, 0), VIEW_WINDOW)
        steadiness += weight * (likeness - steadiness)
    layout = layout + moving_weight(1, camera.views, VIEW_WINDOW) * (picture.layout - layout)
    is_fixed = steadiness > STEADY[camera.is_fixed]
    if is_fixed and not camera.is_fixed:  # its normals were of many views
        camera = replace(camera, normals=Camera().normals)
    return replace(
        camera,
        views=camera.views + 1,
        layout=torch.from_numpy(layout),
        steadiness=steadiness,
        is_fixed=is_fixed,
        is_degraded=camera.is_degraded and is_fixed,
    )


def _with_look(camera: Camera, picture: Picture) -> Camera:
    weight = moving_weight(1, camera.views, LIGHT_WINDOW[camera.is_fixed])
    log_light = camera.log_light + weight * (math.log1p(picture.light) - camera.log_light)
    greyness = camera.greyness + weight * (picture.is_grey - camera.greyness)
    camera, normal = replace(camera, log_light=log_light, greyness=greyness), camera.normal

    def distance(look: str) -> float:
        known = camera.normals[look]
        if not known.frames or (look == "infrared") != (greyness > 0.5):
            return math.inf
        return 0 if look == "infrared" else abs(log_light - math.log1p(known.light))

    if distance(camera.look) < OTHER_LIGHT:
        return camera
    if camera.is_fixed and normal.frames and picture.light > normal.light:
        change = Change.between(normal, camera.latest)
        if change.is_fault(False) and change.contrast < 1:  # fog has brought the light
            return camera
    look = min(camera.normals, key=distance)
    if distance(look) >= OTHER_LIGHT:
        light = picture.light
        look = "night" if light < NIGHT_LIGHT else "dusk" if light < DUSK_LIGHT else "day"
        look = "infrared" if greyness > 0.5 else look
    return replace(camera, look=look, is_degraded=camera.is_degraded and look == camera.look)
