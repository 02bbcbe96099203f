"""Routes for users' snapshots."""

import time
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from m2a.cli import STREAM_NAME
from m2a.state.snapshot import read_metadata, read_snapshot, snapshot_file
from m2a.state.stream import with_tracks_of, with_weights_of
from service.config import MB
from service.errors import Refusal
from service.routes.parameters import Ready, StreamName
from service.routes.streams import describe, require
from service.routes.uploads import admit, join
from service.runtime.engine import Engine
from service.schemas import Deleted, Mark, SnapshotInfo, SnapshotList, StreamState

router = APIRouter(tags=["snapshots"])
COPIES = 3  # of a state, while its file is written or read
FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}

Only = Literal["weights"] | None


@router.post("/snapshots", status_code=201)
async def take_snapshot(
    engine: Ready,
    stream: StreamName,
    frames: Annotated[bool, Query(description="false leaves out the footage that it holds")] = True,
    note: Annotated[str, Query(max_length=200, description="to tell it from others")] = "",
) -> SnapshotInfo:
    """Save the stream's whole state, until you delete it."""
    async with engine.sessions.locked(stream, recheck=True) as session:
        require(session)
        state, cost = session.state, COPIES * session.current.memory_bytes()
        write = partial(
            snapshot_file, session.model, state, frames=frames, stream=stream, note=note
        )
    data = await engine.decoders.run(stream, cost, write)
    return await engine.persistence.call_store(
        "snapshot", engine.snapshots.add, stream, state.step, data
    )


@router.get("/snapshots")
async def list_snapshots(
    engine: Ready, stream: Annotated[str | None, Query(pattern=STREAM_NAME)] = None
) -> SnapshotList:
    """One stream's snapshots or, without `stream`, everyone's. Oldest first."""
    snapshots = await engine.persistence.call_store("list", engine.snapshots.all, stream)
    return SnapshotList(snapshots=snapshots)


@router.get("/snapshots/{id}", response_class=Response, responses={200: FILE})
async def download_snapshot(id: str, engine: Ready) -> Response:
    """The safetensors file."""
    data = await engine.persistence.call_store("snapshot", engine.snapshots.read, id)
    headers = {"Content-Disposition": f'attachment; filename="{id}.safetensors"'}
    return Response(data, headers=headers, media_type="application/octet-stream")


@router.delete("/snapshots/{id}")
async def delete_snapshot(id: str, engine: Ready) -> Deleted:
    await engine.persistence.call_store("delete", engine.snapshots.delete, id)
    return Deleted(deleted=id)


@router.post("/restore", openapi_extra={"requestBody": FILE})
async def restore(
    request: Request,
    engine: Ready,
    stream: StreamName,
    snapshot: str | None = None,
    only: Annotated[
        Only, Query(description="weights: keep this stream's settings, counts and evidence")
    ] = None,
) -> StreamState:
    """Make a snapshot of any stream this stream's state: by its id, or as the body."""
    length = int(request.headers.get("content-length", 0))
    if length > engine.options.max_request_mb * MB or "transfer-encoding" in request.headers:
        # A whole model's snapshot may be larger than the queue, so such files take turns beside it.
        async with engine.large_restore:
            return await _restore(engine, stream, snapshot, await join(request.stream()), only)
    async with admit(request, engine, None) as admitted:
        return await _restore(engine, stream, snapshot, await admitted.body(), only)


async def _restore(
    engine: Engine, stream: str, id: str | None, data: bytes, only: Only
) -> StreamState:
    if bool(data) == bool(id):
        raise Refusal(400, "give either ?snapshot=ID or a snapshot file as the body")
    if id:
        data = await engine.persistence.call_store("snapshot", engine.snapshots.read, id)
    run = partial(engine.decoders.run, f"restoring {stream}", COPIES * len(data))
    model = (await engine.sessions.pair_of(stream)).model
    state = await run(partial(read_snapshot, model, data))
    async with engine.sessions.editing(stream, replacing=True) as session:
        if session.model is not model:  # it has been reloaded meanwhile
            state = await run(partial(read_snapshot, session.model, data))
        if only:
            state = await run(partial(with_weights_of, session.model, session.state, state))
        # Another camera's tracks mean nothing here, and earlier ones of its own would count again.
        if session.state.tracker.frames or read_metadata(data).get("stream") != stream:
            state = with_tracks_of(state, session.state)
        await engine.sessions.install(session, state, restored=True)
        session.activity.marks.append(Mark(time.time(), "restore"))
        session.activity.adapted |= state.answers.frames > 0
        if only:
            session.chosen |= {"own_classes"} if state.settings.own_classes else set()
        else:
            session.chosen = set(state.settings.choices)
            session.review.note_new_sight(has_own_labels=True)
            engine.teacher.leave_labels_out(session)
        return await describe(engine, session)
