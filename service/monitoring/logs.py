"""One JSON object on each line, with the request's id and stream wherever they are known."""

import json
import logging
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


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
    log.setLevel(level.upper())
