"""Refusals, and their one shape on the wire: `{"error": "what is wrong and what to do"}`."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from m2a.errors import ImageTooLargeError, M2AError, WrongModelError

CLIENT_LEFT = 499  # nginx's code for it; only the log and the metrics see it
LONGEST_MESSAGE = 1000


class StoreError(M2AError):
    """The folder or bucket that holds the state can't be read or written."""


class Refusal(HTTPException):
    def __init__(self, status: int, message: str) -> None:
        headers = {
            401: {"WWW-Authenticate": "Bearer"},
            408: {"Connection": "close"},
            429: {"Retry-After": "1"},
            503: {"Retry-After": "1"},
        }
        super().__init__(status, message, headers.get(status))


def as_response(error: Exception) -> JSONResponse:
    headers = None
    match error:
        case HTTPException():
            status, message, headers = error.status_code, str(error.detail), error.headers
        case RequestValidationError():
            problems = map(_problem, error.errors())
            status, message = 422, "; ".join(problems)
        case ClientDisconnect():
            status, message = CLIENT_LEFT, "the client left before its answer"
        case M2AError():
            statuses = {ImageTooLargeError: 413, WrongModelError: 409, StoreError: 503}
            status = next((s for kind, s in statuses.items() if isinstance(error, kind)), 400)
            return as_response(Refusal(status, str(error)))
        case _:
            status, message = (
                500,
                "the server failed; its log has the cause under this X-Request-ID",
            )
    text = message[:LONGEST_MESSAGE].encode(errors="replace").decode()  # JSON lets in surrogates
    return JSONResponse({"error": text}, status, headers)


def _problem(found: Mapping[str, Any]) -> str:
    """Our own messages name their setting."""
    if isinstance(cause := found.get("ctx", {}).get("error"), M2AError):
        return str(cause)
    return f"{'.'.join(map(str, found['loc']))}: {found['msg']}"


def handle_errors(app: FastAPI) -> None:
    async def handler(request: Request, error: Exception) -> JSONResponse:
        return as_response(error)

    for kind in (HTTPException, RequestValidationError, ClientDisconnect, M2AError):
        app.add_exception_handler(kind, handler)
