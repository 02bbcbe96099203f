"""A stream's one status, for the list, the page, the metrics and the alerts alike."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

import torch
from pydantic import BaseModel

from m2a.equaliser.spectra import MOST_LOG_POWER, Condition
from m2a.guard.policy import on_trial, serves_adapted
from m2a.models.model import Model
from m2a.state.stream import State
from m2a.watch.stats import Stats

Trouble = Literal["silent", "dark", "collapsed", "drifting", "degraded", "doubtful"]
StatusName = Literal[Trouble, "waiting", "unguarded", "healthy"]
TROUBLES: tuple[Trouble, ...] = get_args(Trouble)
STATUSES: tuple[StatusName, ...] = get_args(StatusName)  # the worst first

# The alerts in k8s/monitoring/rules.yml have the same limits.
SILENT_SECONDS = 900
MOST_DRIFT = 0.35
LEAST_AGREEMENT = 0.4
ONE_CLASS_SHARE = 0.8
BLIND_SHARE, EMPTYING_SHARE = 0.1, 0.9  # of a detector's recent batches that have boxes
CLEAR_NEED = 0.5  # of the equaliser; a few clean frames of one subject often need a little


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
    sentence: str = "The stream has had no frame to adapt to yet."

    def at_present(self, last_frame_at: float | None, changed_at: float) -> Status:
        since = last_frame_at or changed_at
        if time.time() - since <= SILENT_SECONDS:
            return Status(self.status, self.status in TROUBLES, self.sentence)
        silence = (
            f"No frame has come since {datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M} UTC."
        )
        earlier = f" Before that, it was {self.status}." * (self.status in TROUBLES)
        return Status("silent", True, silence + earlier)


def summarise(model: Model, state: State, stats: Stats) -> Summary:
    waiting = Summary(step=stats.step, verdict=stats.guard.verdict)
    if not stats.frames:
        return waiting
    troubles = {name: said for name, said in _troubles(model, state, stats).items() if said}
    calm: StatusName = "unguarded" if state.method.adapts and not state.guarded else "healthy"
    return Summary(
        step=stats.step,
        frames=stats.frames,
        drift=stats.drift,
        verdict=stats.guard.verdict,
        status=min(troubles, key=STATUSES.index, default=calm),
        sentence=" ".join([*troubles.values(), _who_answers(state)]),
    )


def _troubles(model: Model, state: State, stats: Stats) -> dict[StatusName, str | None]:
    """A sentence for each that applies, causes first. In the dark, no other sign can be trusted."""
    doubt = "Adapting may be doing harm." if stats.guard.verdict == "doubtful" else None
    if state.answers.is_dark:
        return {"dark": "The frames are too dark to judge, so the answers may be wrong."}
    return {
        "degraded": _degradation(model, state),
        "drifting": _drift(model, stats),
        "collapsed": None if doubt or not model.learns else _collapse(model, stats),
        "doubtful": doubt,
    }


def _degradation(model: Model, state: State) -> str | None:
    """Against the baseline's frames, or else the clean ones that the model was calibrated on."""
    equaliser, baseline = state.equaliser, state.monitor.baseline_spectrum
    if not (equaliser.is_on and (any(baseline) or model.calibrated)):
        return None
    if equaliser.need < CLEAR_NEED and not equaliser.despeckles:
        return None
    usual = torch.tensor(baseline).view(3, -1) if any(baseline) else equaliser.reference
    seen = Condition.of(equaliser.log_power, usual.clamp(-MOST_LOG_POWER, MOST_LOG_POWER))
    words = {
        "less contrast": f"foggy or murky, with {100 * seen.contrast:.0f} % of the usual contrast",
        "more noise": "noisy",
        "more blur": f"blurred, with {100 * seen.sharpness:.0f} % of the usual detail",
    }
    faults = dict.fromkeys([*seen.faults, *["more noise"] * equaliser.despeckles])
    return f"The frames are {', and '.join(words[fault] for fault in faults)}." if faults else None


def _drift(model: Model, stats: Stats) -> str | None:
    """A detector's confidence also falls when its scene merely empties, as does that of tags."""
    emptying = model.task.counted and sum(stats.class_shares.values()) < EMPTYING_SHARE
    repaired = stats.equaliser and stats.equaliser.strength > 0
    if (stats.drift or 0) <= MOST_DRIFT or (emptying and not repaired):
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
    adapted, equaliser = state.learns and serves_adapted(state), state.equaliser
    clauses = {
        f"The {'adapted' if adapted else 'frozen'} model answers": True,
        "on equalised frames": equaliser.is_repairing,
        "on frames as they came, since equalising them didn't help": equaliser.has_repair
        and not equaliser.trusted,
        "as your labels decided": state.guarded and state.guard.feedback.overrules,
        "while the adapted one is watched": state.learns
        and state.guarded
        and on_trial(state)
        and not state.guard.doubtful,
        "and learns nothing at budget 0": adapted and state.settings.budget == 0,
        "and nothing checks it": adapted and not state.guarded,
    }
    return f"{', '.join(clause for clause, holds in clauses.items() if holds)}."
