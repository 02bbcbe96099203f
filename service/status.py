"""A stream's one status, for the list, the page, the metrics and the alerts alike."""

import time
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel

from m2a.equaliser.spectra import Condition
from m2a.guard.policy import on_trial, serves_adapted
from m2a.models.model import Model
from m2a.state.camera import Camera
from m2a.state.stream import State
from m2a.watch.stats import Stats
from service.silence import NOT_EXPECTED
from service.site.connection import CameraInfo

Trouble = Literal[
    "silent", "dark", "blank", "stuck", "collapsed", "degraded", "drifting", "doubtful"
]
StatusName = Literal[Trouble, "waiting", "unguarded", "healthy", "stopped"]
TROUBLES: tuple[Trouble, ...] = get_args(Trouble)
STATUSES: tuple[StatusName, ...] = get_args(StatusName)  # the worst first

# The alerts in k8s/monitoring/rules.yml have the same limits.
LEAST_AGREEMENT = 0.4
ONE_CLASS_SHARE = 0.8
BLIND_SHARE, EMPTYING_SHARE = 0.1, 0.9  # of a detector's recent batches that have boxes

# With any of these, no other sign can be trusted.
NO_PICTURE: dict[StatusName, str] = {
    "dark": "The picture is too dark to judge. Unless it is night, check the lighting.",
    "blank": "The picture shows nothing. Check whether the lens is covered or dazzled.",
    "stuck": "The camera keeps sending the same picture. Restart it.",
}
DRIFTING = (
    "The model is less or more sure than usual, so the scene has changed. Check the camera's "
    "aim, and if all is well, take the scene as normal."
)
DOUBTFUL = "Learning may be doing harm. Label a few frames to settle it, or reset the camera."
RESET_IT = "Label a few frames to check, and reset the camera if it is wrong."
STOPPED = "No frames are expected, since it was taken out of the file or its recording has ended."
HEADLINES: dict[StatusName, str] = {
    "silent": "No frames",
    "dark": "Too dark",
    "blank": "Nothing in view",
    "stuck": "Picture frozen",
    "collapsed": "Answers look wrong",
    "degraded": "Poor picture",
    "drifting": "Scene has changed",
    "doubtful": "Learning in doubt",
    "waiting": "Waiting for frames",
    "unguarded": "Working, unchecked",
    "healthy": "Working",
    "stopped": "Stopped",
}


@dataclass(frozen=True)
class Status:
    status: StatusName
    trouble: bool
    headline: str
    sentence: str

    @classmethod
    def of(cls, status: StatusName, sentence: str, headline: str | None = None) -> "Status":
        return cls(status, status in TROUBLES, headline or HEADLINES[status], sentence)


class Summary(BaseModel, frozen=True):
    """All that a list needs of a stream. Its saves carry it, so that none has to be loaded."""

    step: int = 0
    frames: int = 0
    drift: float | None = None
    verdict: str | None = None
    status: StatusName = "waiting"  # while its camera sends
    sentence: str = "The stream has had no camera's frames yet."
    detail: str = ""

    def at_present(
        self,
        last_frame_at: float | None,
        changed_at: float,
        allowed: float,
        camera: CameraInfo | None = None,
    ) -> Status:
        """`allowed` is the seconds of silence. The server knows more of a `camera` of its own."""
        if camera and camera.state == "failing":
            return Status.of("silent", *camera.advice)
        if camera and camera.state == "connecting":
            return Status.of("waiting", "The server is connecting to the camera.", "Connecting")
        if (camera and camera.state == "ended") or allowed >= NOT_EXPECTED:
            return Status.of("stopped", STOPPED)
        if (seconds := time.time() - (last_frame_at or changed_at)) <= allowed:
            return Status.of(self.status, self.sentence)
        earlier = f" Before that, it was {self.status}." * (self.status in TROUBLES)
        advice = "Check the camera's power and network" + ", and its feeder" * (not camera)
        return Status.of("silent", f"No frame has come for {_roughly(seconds)}.{earlier} {advice}.")


def _roughly(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), "seconds")
    return f"{seconds // units[unit]:.0f} {unit}"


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
        sentence=" ".join(troubles.values()) or "The camera is working.",
        detail=_who_answers(state.guarded_part),
    )


def _troubles(model: Model, state: State, stats: Stats) -> dict[StatusName, str | None]:
    """A sentence for each that applies, causes first."""
    if blind := {name: said for name, said in NO_PICTURE.items() if name == state.camera.fault}:
        return dict(blind)
    is_checked = state.guarded_part.settings.budget != 0  # or an old doubt would stand for ever
    doubt = stats.guard.verdict == "doubtful"
    return {
        "degraded": _degradation(state.camera),
        "drifting": _drift(model, state, stats),
        "collapsed": _collapse(model, stats) if model.learns and serves_adapted(state) else None,
        "doubtful": DOUBTFUL if doubt and is_checked else None,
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
    faults = ", and ".join(map(words.__getitem__, seen.faults)) or "noisy"
    return f"The picture is {faults}. Unless the weather or the water explains it, clean the lens."


def _drift(model: Model, state: State, stats: Stats) -> str | None:
    """In one view, confidence moves with whatever passes. A detector's falls when it empties."""
    emptying = model.task.counted and sum(stats.class_shares.values()) < EMPTYING_SHARE
    explained = emptying and not state.equaliser.is_repairing
    if state.camera.is_fixed:
        explained = not state.camera.has_moved
    if explained or not state.monitor.is_drifting:
        return None
    return DRIFTING


def _collapse(model: Model, stats: Stats) -> str | None:
    if stats.agreement is None or stats.agreement >= LEAST_AGREEMENT:
        return None
    if model.task.gives == "boxes":
        blind = sum(stats.class_shares.values()) < BLIND_SHARE
        return (
            f"It finds nothing where the original model finds objects. {RESET_IT}"
            if blind
            else None
        )
    tags = model.task.gives == "tags"
    if tags and sum(stats.class_shares.values()) < BLIND_SHARE:
        return f"It gives no tags where the original model does. {RESET_IT}"
    label, share = max(stats.class_shares.items(), key=lambda item: item[1])
    answers = f"{100 * share:.0f} % of the answers {'have the tag' if tags else 'are'}"
    said = f"{answers} {label[:60]!r}, and the original model disagrees. {RESET_IT}"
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
