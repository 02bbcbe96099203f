"""How two models do on a stream's labelled frames. Both are as they were loaded, and untaught."""

import time
from contextlib import suppress

from m2a.errors import DataError, ImageError
from m2a.media.framing import Framing
from m2a.models.model import Model
from m2a.models.passes import Shown, output_on_host
from m2a.models.preprocessing import Seen
from m2a.results import Reading
from m2a.review.questions import question_for
from m2a.review.sample import ReviewFrame
from m2a.settings import Settings
from service.errors import StoreError
from service.footage.teacher import as_seen
from service.runtime.engine import Engine
from service.runtime.scheduler import Priority
from service.schemas import Comparison

MOST_LABELS = 100  # of each stream, the newest
ACCOUNT = "comparing models"  # one for all streams, so it takes no more than a camera's share


async def compare(engine: Engine, name: str, old: Model, new: Model) -> list[Comparison]:
    """On each stream whose labels are for that model."""
    sessions, found = engine.sessions, list[Comparison]()
    if not question_for(new).gives_truth:
        return found
    with suppress(StoreError):
        for stream, files in sorted((await sessions.reviewing.measure()).items()):
            pair = engine.lineup.pair(sessions.overview.choice(stream))
            if name == pair.labelled_name and files.bytes:
                found += await _on_stream(engine, stream, old, new, bool(pair.classifier))
    return found


async def _on_stream(
    engine: Engine, stream: str, old: Model, new: Model, are_crops: bool
) -> list[Comparison]:
    persistence = engine.persistence
    sample = await persistence.call_store("load", persistence.reviews.load, stream)
    if not sample.labelled:
        return []
    choices = {} if are_crops else await _choices(engine, stream)
    both = [(model, Settings.resolve(choices, model)) for model in (old, new)]

    def see(frame: ReviewFrame) -> list[Seen]:
        footage = persistence.reviews.read(frame)
        return [as_seen(model, frame, footage, settings) for model, settings in both]

    errors = []
    for frame in sorted(sample.labelled, key=lambda each: each.time)[-MOST_LABELS:]:
        labels = [_spelled(model, frame.label) for model, _ in both]
        if labels == [None, None]:  # of another task, or a class of the stream's own
            continue
        with suppress(ImageError):
            each = zip(both, await persistence.call_store("load", see, frame), labels, strict=True)
            errors.append([await _errors(engine, *one, seen, label) for one, seen, label in each])
    if not errors:
        return []
    count, by_model = len(errors), list(zip(*errors, strict=True))
    was, now = (each.count(0) for each in by_model)
    sentence = f"Of {count} labelled frames, the new model gets {now} right, and the old one {was}."
    if new.task.gives == "boxes":
        sentence += f" They miscount {sum(by_model[1])} and {sum(by_model[0])} objects."
    return [
        Comparison(
            stream=stream, labelled=count, old=was / count, new=now / count, sentence=sentence
        )
    ]


async def _choices(engine: Engine, stream: str) -> dict[str, object]:
    """A stream that isn't in memory may be another server's, so it isn't loaded."""
    if session := engine.sessions.in_memory.get(stream):
        return session.state.settings.choices
    saves, model_for = engine.persistence.saves, engine.lineup.model_for(stream)
    settings, _ = await engine.persistence.call_store(
        "list", lambda: saves.peek(saves.of(stream), model_for)
    )
    return settings.choices if settings else {}


def _spelled(model: Model, label: Reading | None) -> Reading | None:
    with suppress(DataError):
        return None if label is None else question_for(model).check(label)
    return None


async def _errors(
    engine: Engine, model: Model, settings: Settings, seen: Seen, label: Reading | None
) -> int:
    """A model that lacks the label's class is wrong."""
    if label is None:
        return 1
    frames, question = model.preprocessing.batch([seen], [time.time()]), question_for(model)
    work = output_on_host(model, Shown(frames, model.source))
    [logits] = (await engine.worker.do(model, work, Priority.LEARN, ACCOUNT)).logits
    framing = Framing(seen[1].size, roi=settings.roi)
    reading = question.read(logits, framing, settings.reporting(model))
    return question.errors(reading, reading, label)[0]
