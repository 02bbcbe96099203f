"""What a successful reply must also say: that a parameter was ignored, or a change isn't saved."""

import json
from collections.abc import Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.types import Message

HEADER = "X-M2A-Warning"
MOST_NAMES = 5
LONGEST_NAME = 40


@dataclass
class Notices:
    warnings: list[str] = field(default_factory=list)
    status: int | None = None  # in place of 200
    in_body: bool = True

    def add_to(self, start: Message, body: Message) -> None:
        """Put the warnings in a header, and in a JSON object's `warnings`."""
        headers = MutableHeaders(scope=start)
        headers[HEADER] = json.dumps(self.warnings)
        if start["status"] == 200 and self.status:
            start["status"] = self.status
        content = body.get("body", b"")
        is_json = headers.get("content-type") == "application/json"
        if self.in_body and is_json and content.endswith(b"}"):
            body["body"] = b'%b,"warnings":%b}' % (content[:-1], headers[HEADER].encode())
            headers["Content-Length"] = str(len(body["body"]))


request_notices: ContextVar[Notices] = ContextVar("request_notices")


def warn(message: str, status: int | None = None) -> None:
    notices = request_notices.get(Notices())  # expiry deletes streams outside any request
    if message not in notices.warnings:
        notices.warnings.append(message)
    notices.status = status or notices.status


def warn_of_ignored(kind: str, given: Iterable[str], known: Collection[str], advice: str) -> None:
    if ignored := [name[:LONGEST_NAME] for name in dict.fromkeys(given) if name not in known]:
        names = ", ".join(map(ascii, ignored[:MOST_NAMES])) + ", …" * (len(ignored) > MOST_NAMES)
        warn(f"ignored the {kind}{'s' * (len(ignored) > 1)} {names}; {advice}")
