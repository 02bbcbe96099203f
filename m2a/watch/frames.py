"""What every batch goes through before it is answered: the camera, its look, and the equaliser."""

import numpy as np
import torch

from m2a.equaliser.equaliser import CleanLook, Equaliser, View
from m2a.equaliser.spectra import MOST_LOG_POWER, Condition
from m2a.frames import Frames
from m2a.models.model import Model
from m2a.state.camera import Camera
from m2a.state.looks import Look
from m2a.state.stream import State
from m2a.values import replace
from m2a.watch.baseline import with_first_spectrum
from m2a.watch.camera import UNTIMED_SECONDS, is_night, observe, settled
from m2a.watch.normal import is_clean

CLEAR_NEED = 0.5, 0.25  # of the equaliser, for a fault to begin and to last
NOISY = 16  # levels, which speckle counts for


def watch(model: Model, state: State, frames: Frames, measures: bool = True) -> State:
    camera, pictures, faults, durations = state.camera, frames.pictures, [], []
    is_untimed = len(set(frames.times)) == 1 < len(frames)
    for picture, time in zip(pictures, frames.times, strict=True):
        camera, fault, seconds = observe(camera, picture, time)
        faults.append(fault)
        durations.append(max(seconds, UNTIMED_SECONDS * is_untimed))
    state = _with_look(state, camera) if camera.look != state.camera.look else state
    if camera.normal.frames < state.camera.normals[camera.look].frames:  # it has begun again
        state = replace(state, equaliser=replace(state.equaliser, clean=CleanLook()))
    state = replace(state, camera=camera)

    if measures and (shown := [row for row, each in enumerate(pictures) if not each.is_flat]):
        pixels = frames.pixels if len(shown) == len(frames) else frames.pixels[shown]
        state = _with_equaliser(state, state.equaliser.follow(pixels, _view(model, camera)))
        state = with_first_spectrum(model, state)
    if not camera.is_degraded and (seen := _poor_spectrum(model, state)):
        faults = [fault or "degraded" for fault in faults]
        camera = replace(camera, condition=(seen.contrast, seen.sharpness, seen.noise))
    return replace(state, camera=settled(camera, faults, durations))


def _view(model: Model, camera: Camera) -> View:
    """A calibration is of the model's own subjects. Photographs stand in only where they must."""
    began_clean = is_clean(camera.normal, camera.is_fixed)
    if not camera.is_fixed:
        return "many, clean at first" if began_clean and not model.calibrated else "many"
    if not (began_clean or camera.has_moved):  # it may have moved to a bare wall
        return "never clean"
    return "degraded" if camera.is_degraded else "clean"


def _with_equaliser(state: State, equaliser: Equaliser) -> State:
    """Pending frames are dropped if the equaliser's filter for a new scene would ruin them."""
    pending = state.pending.last(0) if equaliser.breaks_with(state.equaliser) else state.pending
    return replace(state, equaliser=equaliser, pending=pending)


def _with_look(state: State, camera: Camera) -> State:
    """Put away what belongs to the last look, and recall the new one's, if it has any yet."""
    if not state.camera.views:
        return state
    monitor, looks, weights = state.monitor, state.looks, state.tensors["weights"]
    swaps = len(looks.fresh.weights) > 0
    left = Look(
        weights if swaps else looks.fresh.weights,
        state.statistics,
        monitor.baseline,
        monitor.baseline_spectrum,
        state.equaliser.clean,
    )
    by_name = looks.by_name | {state.camera.look: left}
    new = by_name.pop(camera.look, Look(left.weights, left.statistics))
    if swaps and state.guarded:
        tensors, pending = state.tensors | {"weights": new.weights}, state.pending.last(0)
        state = replace(state, tensors=tensors, statistics=new.statistics, pending=pending)
    monitor = replace(
        monitor,
        lit=0,
        recent=new.baseline,
        baseline=new.baseline,
        baseline_spectrum=new.baseline_spectrum,
        replaced=False,
        is_drifting=False,
    )
    equaliser = replace(state.equaliser, clean=new.clean)
    return replace(
        state, looks=replace(looks, by_name=by_name), monitor=monitor, equaliser=equaliser
    )


def _poor_spectrum(model: Model, state: State) -> Condition | None:
    """For a camera with no clean view of its own: against its baseline, or the calibration."""
    camera, equaliser, baseline = state.camera, state.equaliser, state.monitor.baseline_spectrum
    is_judged = (model.calibrated or camera.is_fixed) and not is_night(camera.normal)
    if not (equaliser.has_repair and (any(baseline) or is_judged)):
        return None
    if equaliser.need < CLEAR_NEED[camera.fault == "degraded"] and not equaliser.despeckles:
        return None
    usual = np.reshape(baseline, (3, -1)) if any(baseline) else equaliser.reference.numpy()
    reference = torch.from_numpy(usual.clip(-MOST_LOG_POWER, MOST_LOG_POWER))
    seen = Condition.of(equaliser.log_power, reference)
    seen = replace(seen, noise=max(seen.noise, float(NOISY * equaliser.despeckles)))
    return seen if seen.faults else None
