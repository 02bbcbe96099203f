"""Routes for what labels teach a stream: its own classes, and forgetting."""

from fastapi import APIRouter

from m2a.data.labels import label_key
from m2a.labelling import check_teachable
from service.errors import Refusal
from service.routes.parameters import Ready, StreamName
from service.routes.settings import change_settings_of
from service.routes.streams import describe, require
from service.schemas import Classes, NewClass, StreamState
from service.sessions.session import Session

router = APIRouter(tags=["teaching"])


@router.get("/classes")
async def get_classes(engine: Ready, stream: StreamName) -> Classes:
    """All that a label may name."""
    async with engine.sessions.locked(stream) as session:
        return _classes(session)


@router.post("/classes")
async def add_class(new: NewClass, engine: Ready, stream: StreamName) -> Classes:
    """A class of this stream's own. A few labels teach it, with no retraining."""
    async with engine.sessions.editing(stream) as session:
        own = [*session.state.settings.own_classes, new.name]
        await change_settings_of(engine, session, {"own_classes": own})
        return _classes(session)


@router.delete("/classes/{name:path}")
async def delete_class(name: str, engine: Ready, stream: StreamName) -> Classes:
    """What its labels taught is forgotten. Labelled frames stay, for if it returns."""
    async with engine.sessions.editing(stream, create=False) as session:
        require(session)
        own = session.state.settings.own_classes
        kept = [each for each in own if label_key(each) != label_key(name)]
        if kept == own:
            raise Refusal(
                404, f"{name!r:.99} is no class of {stream}'s own; GET /classes lists them"
            )
        await change_settings_of(engine, session, {"own_classes": kept})
        return _classes(session)


@router.post("/teaching")
async def teach_again(engine: Ready, stream: StreamName) -> StreamState:
    """Teach the kept labels again, after a reset or a restore has made the stream forget them."""
    async with engine.sessions.editing(stream, create=False) as session:
        require(session)
        check_teachable(session.state.labelled_part.memory.model)
        engine.teacher.leave_labels_out(session, until=-1)
        return await describe(engine, session)


@router.delete("/teaching")
async def forget(engine: Ready, stream: StreamName) -> StreamState:
    """Forget what labels have taught. Labelled frames stay, and so does what M2A has learned."""
    async with engine.sessions.editing(stream, create=False) as session:
        require(session)
        check_teachable((memory := session.state.labelled_part.memory).model)
        if memory.fit:
            await engine.sessions.install(
                session, session.state.with_memory(memory.without_labels())
            )
        engine.teacher.leave_labels_out(session)
        return await describe(engine, session)


def _classes(session: Session) -> Classes:
    state = session.state
    return Classes(classes=state.labelled_part.memory.labels, own=state.settings.own_classes)
