"""Lines and notices from many threads, each of them whole."""

import sys
import threading
from contextlib import suppress

_printing = threading.Lock()


def print_line(line: str) -> None:
    with _printing:
        print(line, flush=True)


def say(stream: str, message: str) -> None:
    with _printing, suppress(OSError):  # a log on a full disk mustn't stop the events
        print(f"{stream}: {message}", file=sys.stderr, flush=True)
