"""A stream's one status, for the list, the page, the metrics and the alerts alike."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel

from m2a.equaliser.spectra import Condition
from m2a.guard.policy import on_trial, serves_adapted
from m2a.models.model import Model
from m2a.state.camera import Camera
from m2a.state.stream import State
from m2a.watch.stats import Stats

Trouble = Literal[
    "silent", "dark", "blank", "stuck", "collapsed", "degraded", "drifting", "doubtful"
]
StatusName = Literal[Trouble, "waiting", "unguarded", "healthy"]
TROUBLES: tuple[Trouble, ...] = get_args(Trouble)
STATUSES: tuple[StatusName, ...] = get_args(StatusName)  # the worst first

# The alerts in k8s/monitoring/rules.yml have the same limits.
LEAST_AGREEMENT = 0.4
ONE_CLASS_SHARE = 0.8
BLIND_SHARE, EMPTYING_SHARE = 0.1, 0.9  # of a detector's recent batches that have boxes

# With any of these, no other sign can be trusted.
NO_PICTURE: dict[StatusName, str] = {
    "dark": "The frames are too dark to judge, so the answers are uncertain.",
    "blank": "The frames show nothing, as when the lens is covered or dazzled.",
    "stuck": "The camera keeps sending the same picture.",
}


@dataclass(frozen=True)
class Status:
    status: StatusName
    trouble: bool
    sentence: str


class Summary(BaseModel, frozen=True):
    """All that a list needs of a stream. Its saves carry it, so that none has to be loaded."""

    step: int = 0
    frames: int = 0
    drift: float | None = None
    verdict: str | None = None
    status: StatusName = "waiting"  # while its camera sends
    sentence: str = "The stream has had no camera's frames yet."

    def at_present(self, last_frame_at: float | None, changed_at: float, allowed: float) -> Status:
        """`allowed` is the seconds of silence."""
        since = last_frame_at or changed_at
        if time.time() - since <= allowed:
            return Status(self.status, self.status in TROUBLES, self.sentence)
        silence = (
            f"No frame has come since {datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M} UTC."
        )
        earlier = f" Before that, it was {self.status}." * (self.status in TROUBLES)
        return Status("silent", True, silence + earlier)


def summarise(model: Model, state: State, stats: Stats) -> Summary:
    waiting = Summary(step=stats.step, verdict=stats.guard.verdict)
    if not state.has_camera:
        return waiting
    troubles = {name: said for name, said in _troubles(model, state, stats).items() if said}
    calm: StatusName = "unguarded" if state.method.adapts and not state.guarded else "healthy"
    return Summary(
        step=stats.step,
        frames=stats.frames,
        drift=stats.drift,
        verdict=stats.guard.verdict,
        status=min(troubles, key=STATUSES.index, default=calm),
        sentence=" ".join([*troubles.values(), _who_answers(state.guarded_part)]),
    )


def _troubles(model: Model, state: State, stats: Stats) -> dict[StatusName, str | None]:
    """A sentence for each that applies, causes first."""
    if blind := {name: said for name, said in NO_PICTURE.items() if name == state.camera.fault}:
        return dict(blind)
    is_checked = (
        state.guarded_part.settings.budget != 0
    )  # or else an old doubt would stand for ever
    doubt = stats.guard.verdict == "doubtful"
    return {
        "degraded": _degradation(state.camera),
        "drifting": _drift(model, state, stats),
        "collapsed": _collapse(model, stats) if model.learns and serves_adapted(state) else None,
        "doubtful": "Adapting may be doing harm." if doubt and is_checked else None,
    }


def _degradation(camera: Camera) -> str | None:
    if camera.fault != "degraded":
        return None
    seen = Condition(*camera.condition)
    words = {
        "less contrast": f"foggy or murky, with {100 * seen.contrast:.0f} % of the usual contrast",
        "more noise": "noisy",
        "more blur": f"blurred, with {100 * seen.sharpness:.0f} % of the usual detail",
    }
    return f"The frames are {', and '.join(map(words.__getitem__, seen.faults)) or 'noisy'}."


def _drift(model: Model, state: State, stats: Stats) -> str | None:
    """In one view, confidence moves with whatever passes. A detector's falls when it empties."""
    emptying = model.task.counted and sum(stats.class_shares.values()) < EMPTYING_SHARE
    explained = emptying and not state.equaliser.is_repairing
    if state.camera.is_fixed:
        explained = not state.camera.has_moved
    if explained or not state.monitor.is_drifting:
        return None
    return "The frozen model's confidence has moved away from its baseline."


def _collapse(model: Model, stats: Stats) -> str | None:
    if stats.agreement is None or stats.agreement >= LEAST_AGREEMENT:
        return None
    if model.task.gives == "boxes":
        blind = sum(stats.class_shares.values()) < BLIND_SHARE
        return "It finds nothing where the frozen model finds objects." if blind else None
    tags = model.task.gives == "tags"
    if tags and sum(stats.class_shares.values()) < BLIND_SHARE:
        return "It gives no tags where the frozen model does."
    label, share = max(stats.class_shares.items(), key=lambda item: item[1])
    answers = f"{100 * share:.0f} % of the answers {'have the tag' if tags else 'are'}"
    said = f"{answers} {label[:60]!r}, and the frozen model disagrees."
    return said if share > ONE_CLASS_SHARE else None


def _who_answers(state: State) -> str:
    is_idle = state.settings.budget == 0
    adapted = state.learns and serves_adapted(state) and not (state.is_source and is_idle)
    equaliser = state.equaliser
    clauses = {
        f"The {'adapted' if adapted else 'frozen'} model answers": True,
        "on equalised frames": equaliser.is_repairing,
        "on frames as they came, since equalising them didn't help": equaliser.has_repair
        and not equaliser.trusted,
        "as your labels decided": state.guarded and state.guard.feedback.overrules,
        "while the adapted one is watched": state.learns
        and state.guarded
        and on_trial(state)
        and not (state.guard.doubtful or is_idle),
        "and learns nothing at budget 0": adapted and is_idle,
        "and nothing checks it": adapted and not state.guarded,
    }
    return f"{', '.join(clause for clause, holds in clauses.items() if holds)}."
