"""API keys, and refusing requests that another site's page makes."""

import ipaddress
import re
import secrets
from urllib.parse import urlsplit

from pydantic import SecretStr
from starlette.requests import Request

from service.config import Options
from service.errors import Refusal

OPEN = re.compile(r"/|/page/[\w.-]+|/healthz|/readyz|/v2/health/(live|ready)")
FOR_CAMERAS = re.compile(r"/predict|/v2/models/[^/]+(/versions/[^/]+)?/infer")


def authorize(request: Request, options: Options) -> None:
    path = request.scope["path"]
    if OPEN.fullmatch(path):
        return
    _refuse_other_sites(request, options)
    if not options.api_key or (path == "/metrics" and options.open_metrics):
        return
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    key = key.strip() if scheme.lower() == "bearer" else ""
    if _is(key, options.camera_key):
        if not FOR_CAMERAS.fullmatch(path):
            raise Refusal(403, "a camera's key can only predict; use M2A_API_KEY for this route")
    elif not _is(key, options.api_key):
        raise Refusal(401, "send the server's M2A_API_KEY as `Authorization: Bearer KEY`")


def _is(given: str, key: SecretStr | None) -> bool:
    return key is not None and secrets.compare_digest(
        given.encode("latin-1"), key.get_secret_value().encode()
    )


def _refuse_other_sites(request: Request, options: Options) -> None:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    # Sec-Fetch-Site is set by the browser, so it holds even behind a proxy that rewrites Host.
    own_page = request.headers.get("sec-fetch-site") == "same-origin"
    if origin and not own_page and origin.partition("://")[2] != host:
        raise Refusal(403, "pages of other sites may not call this server")
    # A site can point its own name at 127.0.0.1, and so become the same origin.
    if options.on_loopback and not (options.api_key or options.insecure or _is_local_name(host)):
        raise Refusal(403, "without M2A_API_KEY, call this server as localhost or by its address")


def _is_local_name(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or "localhost"
        return name == "localhost" or bool(ipaddress.ip_address(name))
    except ValueError:
        return False
