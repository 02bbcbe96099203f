"""What counts as normal for a stream: the frozen model's confidence, and the frames' spectrum."""

from dataclasses import replace

from m2a.errors import DataError
from m2a.models.model import Model
from m2a.state.monitor import BASELINE_FRAMES, NO_COUNTS, NO_SPECTRUM
from m2a.state.stream import State


def with_first_spectrum(model: Model, state: State) -> State:
    """A calibrated model knows its clean frames. Any other takes the stream's first as clean."""
    answers, is_known = state.answers, model.calibrated or any(state.monitor.baseline_spectrum)
    if is_known or answers.frames < BASELINE_FRAMES or answers.is_dark:
        return state
    return replace(state, monitor=replace(state.monitor, baseline_spectrum=_spectrum(state)))


def with_baseline(state: State) -> State:
    """At a low budget, the frozen model may have seen too few frames. The next ones count too."""
    monitor, spectrum = state.monitor, _spectrum(state)
    too_few = state.settings.budget not in (1, "auto") and monitor.lit < BASELINE_FRAMES
    if not (monitor.lit or (too_few and any(spectrum) and not state.answers.is_dark)):
        raise DataError("the stream has no recent period yet; send it some frames that aren't dark")
    monitor = replace(
        monitor,
        baseline=NO_COUNTS if too_few else monitor.recent,
        baseline_spectrum=spectrum,
        replaced=True,
        earlier_baseline=monitor.baseline,
        earlier_spectrum=monitor.baseline_spectrum,
    )
    return replace(state, monitor=monitor)


def with_earlier_baseline(state: State) -> State:
    """Undo `with_baseline`. Doing it twice changes nothing more."""
    monitor = state.monitor
    if not monitor.replaced:
        raise DataError("there is nothing to undo, since nobody has set this stream's baseline")
    baseline, spectrum = monitor.earlier_baseline, monitor.earlier_spectrum
    return replace(state, monitor=replace(monitor, baseline=baseline, baseline_spectrum=spectrum))


def _spectrum(state: State) -> tuple[float, ...]:
    equaliser = state.equaliser
    return tuple(equaliser.log_power.flatten().tolist()) if equaliser.frames else NO_SPECTRUM
