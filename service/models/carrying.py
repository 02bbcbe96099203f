"""What a stream takes along to another model."""

from contextlib import suppress
from dataclasses import replace

from m2a.adapt import refused_methods
from m2a.errors import SettingsError, SnapshotError
from m2a.models.model import Model
from m2a.state.snapshot import (
    read_metadata,
    read_settings,
    read_snapshot,
    with_classifier_of,
    write_snapshot,
)
from m2a.state.stream import State, initial_state, with_settings
from service.monitoring.logs import log

RESTARTED = "a new model restarts this stream from its source weights; its settings stay"


def resumed(name: str, model: Model, save: bytes, own: State | None) -> State:
    """From another model's save, the settings and the classifier that this one can take.

    `own` is what the stream had on this model, if it has run on it before.
    """
    settings = read_settings(model, save)
    if (classes := settings.choices.get("classes")) and not settings.classes:
        log.warning(
            "a stream's classes aren't this model's, so all are reported",
            extra={"classes": classes},
        )
    if reason := refused_methods(model).get(settings.method):
        log.warning("a stream goes on with m2a", extra={"reason": reason})
        settings = settings.changed({"method": "m2a"}, model)
    if not own:
        models = {"was": read_metadata(save).get("fingerprint"), "now": model.fingerprint}
        log.warning(RESTARTED, extra={"stream": name, **models})
    state = with_settings(model, own, settings) if own else initial_state(model, settings)
    return with_classifier_of(model, state, save)


def carried(name: str, was: Model, before: State, model: Model, own: State | None) -> State:
    """A running stream also keeps its tracks, so nothing is missed or counted twice."""
    save = write_snapshot(was, before)
    if was.fingerprint == model.fingerprint:
        with suppress(SnapshotError, SettingsError):  # the same weights may have another size
            return read_snapshot(model, save)
    state = resumed(name, model, save, own)
    if was.labels != model.labels or not state.settings.tracks:
        tracker = replace(state.tracker.without_tracks(), last_number=before.tracker.last_number)
        return replace(state, tracker=tracker, votes=state.votes.of(()))
    votes = before.votes if model.classifier is was.classifier else state.votes.of(())
    return replace(state, tracker=before.tracker, votes=votes)
