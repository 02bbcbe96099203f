"""The routes, put together."""

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI

from service.errors import handle_errors
from service.middleware import EveryRequest
from service.routes import (
    counts,
    export,
    fleet,
    inference_protocol,
    models,
    operations,
    predict,
    review,
    settings,
    snapshots,
    streams,
    teaching,
)
from service.routes.parameters import note_unknown_parameters
from service.schemas import Error
from service.server import Server

REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Error, "description": "Refused; nothing has changed"},
    503: {"model": Error, "description": "Loading, draining, or the store is down"},
}


def create_app(server: Server) -> FastAPI:
    app = FastAPI(
        title="m2a",
        summary="A vision model that keeps adapting to its cameras",
        version=version("m2a"),
        responses=REFUSALS,
        dependencies=[Depends(note_unknown_parameters)],
        redoc_url=None,
    )
    app.state.server = server
    # The export is ahead of the review, whose `/review/{id}` would take its path.
    modules = [predict, streams, settings, counts, fleet, export, review, teaching, snapshots]
    for routes in (*modules, models, operations, inference_protocol):
        app.include_router(routes.router)
    handle_errors(app)
    app.add_middleware(EveryRequest, server)
    return app
