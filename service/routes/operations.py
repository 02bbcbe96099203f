"""Routes about the server itself: the model, probes, metrics and the live page."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from service.errors import Refusal
from service.routes.parameters import Ready
from service.schemas import Status
from service.server import Server

router = APIRouter(tags=["server"])
PAGE = Path(__file__).parents[1] / "page"
# Browsers refuse a module of another type, and the system's own table of types may be wrong.
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
PAGE_FILES = {
    file.name: MEDIA_TYPES[file.suffix] for file in PAGE.iterdir() if file.suffix in MEDIA_TYPES
}
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


@router.get("/healthz")
async def alive(request: Request) -> Status:
    """Fails when the worker is dead or hung, which only a restart mends."""
    server: Server = request.app.state.server
    if server.engine and not server.engine.worker.is_well(server.options.hung_seconds):
        raise Refusal(503, "the worker is dead or hung; restart the server")
    return Status()


@router.get("/readyz")
async def ready(request: Request, engine: Ready) -> Status:
    """The model is loaded, and the server isn't draining."""
    return await alive(request)


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    return Response(
        generate_latest(request.app.state.server.metrics.registry), media_type=CONTENT_TYPE_LATEST
    )


@router.get("/", include_in_schema=False)
async def live_page() -> FileResponse:
    return FileResponse(PAGE / "index.html", headers=PAGE_HEADERS)


@router.get("/page/{file}", include_in_schema=False)
async def page_file(file: str) -> FileResponse:
    if file not in PAGE_FILES:
        raise Refusal(404, "the live page has no such file")
    return FileResponse(PAGE / file, headers=PAGE_HEADERS, media_type=PAGE_FILES[file])
