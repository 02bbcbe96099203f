"""Routes for users' snapshots."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from m2a.cli import STREAM_NAME
from m2a.snapshot import read_snapshot, write_snapshot
from service.errors import Refusal
from service.routes.streams import describe, require
from service.routes.uploads import admit
from service.schemas import Deleted, SnapshotInfo, SnapshotList, StreamState
from service.server import Ready, StreamName

router = APIRouter(tags=["snapshots"])
FILE = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/snapshots", status_code=201)
async def take_snapshot(
    engine: Ready,
    stream: StreamName,
    frames: Annotated[bool, Query(description="false leaves out the footage that it holds")] = True,
) -> SnapshotInfo:
    """Save the stream's whole state, until you delete it."""
    async with engine.sessions.locked(stream, recheck=True) as session:
        require(session)
        state = session.state
    data = await asyncio.to_thread(write_snapshot, engine.model, state, frames=frames)
    return await engine.persistence.call_store(
        "snapshot", engine.snapshots.add, stream, state.step, data
    )


@router.get("/snapshots")
async def list_snapshots(
    engine: Ready, stream: Annotated[str | None, Query(pattern=STREAM_NAME)] = None
) -> SnapshotList:
    """One stream's snapshots or, without `stream`, everyone's. Oldest first."""
    snapshots = await engine.persistence.call_store("list", engine.snapshots.all)
    return SnapshotList(snapshots=[info for info in snapshots if stream in (None, info.stream)])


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
    request: Request, engine: Ready, stream: StreamName, snapshot: str | None = None
) -> StreamState:
    """Make a snapshot of any stream this stream's state: by its id, or as the body."""
    async with admit(request, engine, stream) as admitted:
        data = await admitted.body()
        if bool(data) == bool(snapshot):
            raise Refusal(400, "give either ?snapshot=ID or a snapshot file as the body")
        if snapshot:
            data = await engine.persistence.call_store("snapshot", engine.snapshots.read, snapshot)
        state = await asyncio.to_thread(read_snapshot, engine.model, data)
        async with engine.sessions.editing(stream) as session:
            await engine.sessions.install(session, state)
            return describe(session)
