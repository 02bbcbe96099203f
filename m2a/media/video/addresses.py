"""Cameras' URLs, which hold passwords."""

import os
import re
from typing import Literal
from urllib.parse import urlsplit

from m2a.errors import DataError
from m2a.network import skips_proxy

HOST_AND_PORT = r"([\w.-]+|\[[\w:.%]+\])(:\d*)?"
ENCODE_IT = (
    "percent-encode the user name and password, "
    "with %23 for #, %2F for /, %3F for ?, %40 for @ and %25 for %"
)


Problem = Literal["password", "unreachable", "address", "certificate", "other"]


class SourceError(DataError):
    """A source can't be read. `problem` tells what an operator should look at."""

    def __init__(self, message: str, problem: Problem = "other") -> None:
        super().__init__(message)
        self.problem = problem


def is_url(source: str) -> bool:
    return "://" in source


def is_http(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def without_secrets(source: str) -> str:
    """Cameras take their password before an @, in the query, or in the path; show none of these."""
    if not is_url(source):
        return re.split("[?#;]", source.rpartition("@")[2])[0] if _has_login(source) else source
    host, rest = _split(source)
    # An unescaped password can leave a part of itself where the host should be.
    plain = re.fullmatch(HOST_AND_PORT, host) and "@" not in rest
    return f"{source.partition('://')[0]}://{host if plain else '…'}"


def check_url(url: str) -> None:
    """Refuse a URL that can't mean what was typed, before a part of its password is looked up."""
    host, rest = _split(url)
    if re.search("#.*@", rest) or (host and not re.fullmatch(HOST_AND_PORT, host)):
        raise SourceError(
            f"can't find the host in {without_secrets(url)}; {ENCODE_IT}, and quote the URL",
            "address",
        )


def advice(source: str, *, refused: bool) -> str:
    """What to add to a failure, if the way that the URL was typed may be the cause."""
    if not is_url(source):
        return "; start a camera's URL with rtsp:// or http://" if _has_login(source) else ""
    if re.search("[#@]", _split(source)[1]) or (refused and re.search("[%+&]", source)):
        return f"; check the password, and {ENCODE_IT}"
    return "; check the user name and password" if refused else ""


def keep_off_the_proxy(source: str) -> None:
    """For RTSP and RTMP over TLS, FFmpeg takes no option against `http_proxy`, only a variable."""
    if source.lower().startswith(("rtsps://", "rtmps://")) and skips_proxy(source):
        given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if (host := urlsplit(source).hostname) not in given.split(","):
            os.environ["no_proxy"] = f"{given},{host}"


def _has_login(source: str) -> bool:
    return bool(re.search(r":.*@|\?.*=", source))


def _split(url: str) -> tuple[str, str]:
    """The host with its port, and all that follows it, as FFmpeg divides them."""
    after_scheme = url.partition("://")[2]
    authority = re.split("[/?#]", after_scheme)[0]
    return authority.rpartition("@")[2], after_scheme[len(authority) :]
