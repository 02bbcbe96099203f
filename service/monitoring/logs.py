"""One JSON object on each line, with the request's id and stream wherever they are known."""

import json
import logging
import warnings
from contextvars import ContextVar
from datetime import UTC, datetime

log = logging.getLogger("m2a")
request_fields: ContextVar[dict[str, str]] = ContextVar("request_fields")

_STANDARD = {*vars(logging.makeLogRecord({})), "color_message"}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **request_fields.get({}),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD},
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def _log_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    """`logging.captureWarnings` would put a path and a line of source in the message."""
    log.warning(str(message), extra={"category": category.__name__})


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    warnings.showwarning = _log_warning
    log.setLevel(level.upper())
