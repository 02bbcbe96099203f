"""The route that hands out a review's frames as a data set."""

from collections.abc import Iterator
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from m2a.data.review_export import LabelledImage, in_class_folders, with_tags_table, zipped
from m2a.errors import DataError
from m2a.review.labels import renamed
from m2a.review.questions import MASK_LABELS, Question, WhichTags, names_in, question_for
from m2a.review.sample import ReviewFrame
from service.errors import Refusal
from service.notices import warn
from service.routes.parameters import Ready, StreamName
from service.routes.streams import NOT_KEPT, require

router = APIRouter(tags=["review"])
ZIP = {"content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("/review/export", response_class=Response, responses={200: ZIP})
async def export(engine: Ready, stream: StreamName) -> Response:
    """A classifier's or a multi-label model's labelled frames, as a zip for `m2a finetune`."""
    question, reviews = question_for(engine.model), engine.persistence.reviews
    has_tags = isinstance(question, WhichTags)
    if not (has_tags or engine.model.task.one_class_per_frame):
        raise DataError("only a classifier's labels can be trained on; counts and ranks can't")
    await engine.sessions.reviewing.look_for_changes(stream)
    async with engine.sessions.locked(stream) as session:
        require(session)
        labelled = [renamed(question, frame) for frame in session.review.sample.labelled]
    if not labelled:
        raise Refusal(404, f"{stream} has no labelled frame; PUT /review/{{id}} labels one")
    files = await engine.persistence.call_store("list", reviews.of, stream)
    frames = [
        frame
        for frame in labelled
        if _is_trainable(question, frame) and (image := files[frame.id].image) and image.size
    ]
    why = "their labels are for another task, or their images are missing from the store"
    if not frames:
        raise Refusal(404, f"no labelled frame of {stream} can be exported, since {why}")
    if left_out := len(labelled) - len(frames):
        warn(f"left out {left_out} of {len(labelled)} labelled frames, since {why}")

    def images() -> Iterator[LabelledImage]:
        for frame in frames:
            taken = datetime.fromtimestamp(frame.time, UTC)
            name = f"{taken:%Y%m%dT%H%M%S}-{frame.id}.{frame.image_format}"
            label = frame.label if isinstance(frame.label, str) else list(frame.label or ())
            if content := reviews.read(frame).image:  # unless it has just been deleted
                yield LabelledImage(name, label, frame.time, content)

    # An earlier model's labels may name classes that this one lacks.
    named = (name for frame in frames for name in names_in(frame.label or []))
    classes = list(dict.fromkeys([*engine.model.labels, *named]))
    members = with_tags_table(classes, images()) if has_tags else in_class_folders(stream, images())
    headers = {"Content-Disposition": f'attachment; filename="{stream}-review.zip"'} | NOT_KEPT
    return StreamingResponse(zipped(members), headers=headers, media_type="application/zip")


def _is_trainable(question: Question, frame: ReviewFrame) -> bool:
    """An earlier model may have been a detector, or a segmenter whose labels rank masks."""
    is_rank = frame.label in MASK_LABELS and frame.label not in question.model.labels
    return isinstance(frame.label, question.forms) and not is_rank
