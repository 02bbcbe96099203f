"""The route that hands out a review's frames as a data set."""

from collections.abc import Iterator
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError

from m2a.data.coco_export import BoxedImage, ServedBox, as_coco
from m2a.data.review_export import LabelledImage, Member, in_class_folders, with_tags_table, zipped
from m2a.errors import DataError
from m2a.review.labels import renamed
from m2a.review.questions import MASK_LABELS, HowMany, Question, WhichTags, names_in, question_of
from m2a.review.sample import ReviewFrame
from service.errors import Refusal
from service.notices import warn
from service.routes.parameters import Ready, StreamName
from service.routes.streams import NOT_KEPT, require
from service.runtime.engine import Engine
from service.schemas import FrameDetections, ReviewAnswers
from service.storage.reviews import Footage

router = APIRouter(tags=["review"])
ZIP = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/review/export", response_class=Response, responses={200: ZIP})
async def export(engine: Ready, stream: StreamName) -> Response:
    """A zip for `m2a finetune`: the labelled frames, or all of a detector's, with boxes as COCO."""
    await engine.sessions.reviewing.look_for_changes(stream)
    async with engine.sessions.locked(stream) as session:
        require(session)
        question, reported = question_of(session.state), session.state.settings.classes
        frames = [renamed(question, frame) for frame in session.review.sample.frames]
        unsaved = dict(session.review.footage)
    if isinstance(question, HowMany):
        classes = [name for name in question.labels if name in (reported or [name])]
        members = as_coco(classes, await _boxed(engine, stream, frames, unsaved))
    elif question.gives_truth:
        members = await _labelled(engine, stream, question, frames)
    else:
        raise DataError("a segmenter's labels only rank two masks, so they can't be trained on")
    headers = {"Content-Disposition": f'attachment; filename="{stream}-review.zip"'} | NOT_KEPT
    return StreamingResponse(zipped(members), headers=headers, media_type="application/zip")


async def _labelled(
    engine: Engine, stream: str, question: Question, kept: list[ReviewFrame]
) -> Iterator[Member]:
    reviews, labelled = engine.persistence.reviews, [f for f in kept if f.label is not None]
    if not labelled:
        raise Refusal(404, f"{stream} has no labelled frame; PUT /review/{{id}} labels one")
    files = await engine.persistence.call_store("list", reviews.of, stream)
    frames = [
        frame
        for frame in labelled
        if _is_trainable(question, frame) and (image := files[frame.id].image) and image.size
    ]
    why = "their labels are for another task, or their images are missing from the store"
    _tell_left_out(stream, "labelled frame", len(labelled), len(frames), why)

    def images() -> Iterator[LabelledImage]:
        for frame in frames:
            label = frame.label if isinstance(frame.label, str) else list(frame.label or ())
            if content := reviews.read(frame).image:  # unless it has just been deleted
                yield LabelledImage(_file_name(frame), label, frame.time, content)

    if not isinstance(question, WhichTags):
        return in_class_folders(stream, images())
    # An earlier model's labels may name classes that this one lacks.
    named = (name for frame in frames for name in names_in(frame.label or []))
    return with_tags_table(list(dict.fromkeys([*question.labels, *named])), images())


async def _boxed(
    engine: Engine, stream: str, kept: list[ReviewFrame], unsaved: dict[str, Footage]
) -> Iterator[BoxedImage]:
    reviews = engine.persistence.reviews
    if not kept:
        raise Refusal(
            404, f"{stream} has no frame for review; the setting review_frames keeps some"
        )
    files = await engine.persistence.call_store("list", reviews.of, stream)

    def is_whole(id: str) -> bool:
        return id in unsaved or all(f and f.size for f in (files[id].image, files[id].answers))

    frames = [frame for frame in kept if isinstance(frame.served, dict) and is_whole(frame.id)]
    why = "no detector answered them, or their files are missing from the store"
    _tell_left_out(stream, "frame", len(kept), len(frames), why)
    found = (_with_boxes(frame, unsaved.get(frame.id) or reviews.read(frame)) for frame in frames)
    return filter(None, found)


def _with_boxes(frame: ReviewFrame, footage: Footage) -> BoxedImage | None:
    """None if its files are damaged, or a newer frame has just taken its place."""
    try:
        answers = ReviewAnswers.model_validate_json(footage.answers)
    except ValidationError:
        return None
    if not (footage.image and isinstance(answers.served, FrameDetections)):
        return None
    names = {index: name for name, index in frame.classes.items()}  # which follow a renaming
    boxes = [
        ServedBox(names.get(box.index, box.label), box.box, box.confidence)
        for box in answers.served.boxes
    ]
    counts = frame.label if isinstance(frame.label, dict) else None
    return BoxedImage(_file_name(frame), footage.image, answers.size, boxes, counts, frame.model)


def _is_trainable(question: Question, frame: ReviewFrame) -> bool:
    """An earlier model may have been a detector, or a segmenter whose labels rank masks."""
    is_rank = frame.label in MASK_LABELS and frame.label not in question.labels
    return isinstance(frame.label, question.forms) and not is_rank


def _tell_left_out(stream: str, kind: str, wanted: int, exported: int, why: str) -> None:
    if not exported:
        raise Refusal(404, f"no {kind} of {stream} can be exported, since {why}")
    if exported < wanted:
        warn(f"left out {wanted - exported} of {wanted} {kind}s, since {why}")


def _file_name(frame: ReviewFrame) -> str:
    taken = datetime.fromtimestamp(frame.time, UTC)
    return f"{taken:%Y%m%dT%H%M%S}-{frame.id}.{frame.image_format}"
