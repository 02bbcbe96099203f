"""What counts as normal for a stream: its picture, and the frozen model's confidence."""

from dataclasses import replace

from m2a.equaliser.spectra import NO_SPECTRUM
from m2a.errors import DataError
from m2a.models.model import Model
from m2a.state.monitor import BASELINE_FRAMES, NO_COUNTS
from m2a.state.stream import State
from m2a.watch.camera import is_night


def with_first_spectrum(model: Model, state: State) -> State:
    """Where nothing else tells what is clean, a look's first frames are taken for it."""
    camera, monitor = state.camera, state.monitor
    is_known = (model.calibrated or camera.is_fixed) and not is_night(camera.normal)
    if is_known or any(monitor.baseline_spectrum) or camera.normal.frames < BASELINE_FRAMES:
        return state
    return replace(state, monitor=replace(monitor, baseline_spectrum=_spectrum(state)))


def with_baseline(state: State) -> State:
    """At a low budget, the frozen model may have seen too few frames. The next ones count too."""
    camera, monitor = state.camera, state.monitor
    if camera.is_flat or camera.fault == "dark" or not (camera.views or monitor.lit):
        raise DataError("the stream has no recent period yet; send it frames that show something")
    too_few = state.settings.budget not in (1, "adaptive", "auto") and monitor.lit < BASELINE_FRAMES
    monitor = replace(
        monitor,
        baseline=NO_COUNTS if too_few else monitor.recent,
        baseline_spectrum=_spectrum(state),
        replaced=True,
        earlier_baseline=monitor.baseline,
        earlier_spectrum=monitor.baseline_spectrum,
    )
    camera = replace(
        camera.with_normal(camera.latest),
        earlier_normal=camera.normal,
        earlier_fault=camera.fault,
        fault="stuck" * (camera.fault == "stuck"),
        is_degraded=False,
        has_moved=False,
    )
    return replace(state, monitor=monitor.judged(), camera=camera)


def with_earlier_baseline(state: State) -> State:
    """Undo `with_baseline`. Doing it twice changes nothing more."""
    camera, monitor = state.camera, state.monitor
    if not monitor.replaced:
        raise DataError("there is nothing to undo, since nobody has set this stream's baseline")
    baseline, spectrum = monitor.earlier_baseline, monitor.earlier_spectrum
    monitor = replace(monitor, baseline=baseline, baseline_spectrum=spectrum)
    was_degraded = camera.earlier_fault == "degraded"
    fault = camera.fault or "degraded" * was_degraded
    camera = replace(camera.with_normal(camera.earlier_normal), fault=fault)
    return replace(state, monitor=monitor.judged(), camera=camera)


def _spectrum(state: State) -> tuple[float, ...]:
    equaliser = state.equaliser
    return tuple(equaliser.log_power.flatten().tolist()) if equaliser.frames else NO_SPECTRUM
