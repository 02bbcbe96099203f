"""JSON files that may have been cut short, or edited by hand."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from m2a.errors import DataError, M2AError


def read_object(path: Path) -> dict[str, Any]:
    content = json.loads(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("it holds no JSON object")
    return content


@contextmanager
def blaming(path: Path, advice: str, kind: type[M2AError] = DataError) -> Iterator[None]:
    """Turn what a file's wrong content raises in this block into one line that names the file."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        text = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place, message = ".".join(map(str, first["loc"])), first["msg"]
            text = ": ".join(filter(None, [place, message.removeprefix("Value error, ")]))
        raise kind(f"{path} is damaged ({' '.join(text.split())[:200]}); {advice}") from error
