"""What a stream takes along to another model."""

from contextlib import suppress
from dataclasses import replace

from m2a.adapt import refused_methods
from m2a.errors import SettingsError, SnapshotError
from m2a.models.model import Model
from m2a.settings import Settings
from m2a.state.snapshot import read_snapshot, write_snapshot
from m2a.state.stream import State, initial_state, with_settings
from service.monitoring.logs import log

RESTARTED = "a new model restarts this stream from its source weights; its settings stay"


def resumed(name: str, was: str, model: Model, settings: Settings, own: State | None) -> State:
    """With another model's settings, as far as this one can take them, and its `own` learning."""
    if (classes := settings.choices.get("classes")) and not settings.classes:
        log.warning(
            "a stream's classes aren't this model's, so all are reported",
            extra={"classes": classes},
        )
    if reason := refused_methods(model).get(settings.method):
        log.warning("a stream goes on with m2a", extra={"reason": reason})
        settings = settings.changed({"method": "m2a"}, model)
    if own:
        return with_settings(model, own, settings)
    log.warning(RESTARTED, extra={"stream": name, "was": was, "now": model.fingerprint})
    return initial_state(model, settings)


def carried(name: str, was: Model, before: State, model: Model, own: State | None) -> State:
    """A running stream also keeps its tracks, so nothing is missed or counted twice."""
    if was.fingerprint == model.fingerprint:
        with suppress(SnapshotError, SettingsError):  # the same weights may have another size
            return read_snapshot(model, write_snapshot(was, before))
    settings = Settings.resolve(before.settings.choices, model)
    state = resumed(name, was.fingerprint, model, settings, own)
    if was.labels == model.labels and state.settings.tracks:
        tracker = before.tracker
    else:
        tracker = replace(state.tracker.without_tracks(), last_number=before.tracker.last_number)
    if model.classifier and model.classifier is was.classifier:
        votes = before.votes.of(set(tracker.tracks["number"].tolist()))
        return replace(state, tracker=tracker, classifier=before.classifier, votes=votes)
    return replace(state, tracker=tracker, votes=state.votes.of(()))
