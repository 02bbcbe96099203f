"""What the command lines of all three packages share."""

import argparse
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from m2a.data.labels import label_key
from m2a.data.tables import read_list
from m2a.errors import DataError, M2AError, SettingsError

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8000"
STREAM_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
NO_MODEL = "none"  # in place of a classifier's name
REPEAT_INTERRUPT_SECONDS = 3


@contextmanager
def errors_as_one_line() -> Iterator[None]:
    """End the process on an expected error, without a traceback. It also decorates a `main`."""
    try:
        with _repeating_interrupts():
            yield
    except (M2AError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


@contextmanager
def _repeating_interrupts() -> Iterator[None]:
    """Make one Ctrl-C end the block as an interrupt, whatever its clean-up runs into.

    An interrupt can leave httpx's connection pool locked or a connection broken, and the server
    may have hung. So it is repeated until the block ends, and outranks the errors that follow it.
    """
    interrupted, ended = False, threading.Event()

    def repeat() -> None:
        if not ended.wait(REPEAT_INTERRUPT_SECONDS):
            os.kill(os.getpid(), signal.SIGINT)

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        interrupted = True
        threading.Thread(target=repeat, daemon=True).start()
        raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not usual or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        ended.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if interrupted:
            raise KeyboardInterrupt


def parse_options(kind: type[T], repeated: Mapping[str, str] = {}) -> T:
    """A command's flags and environment variables, as its class of pydantic-settings has them.

    `repeated` has what joins a flag's values, since pydantic-settings would keep only the last, or
    split each at its commas.
    """
    parser = argparse.ArgumentParser("m2a", add_help=False, allow_abbrev=False)
    for name in repeated:
        parser.add_argument(f"--{name}".replace("_", "-"), action="append")
    given, others = parser.parse_known_args()
    joined = {name: repeated[name].join(each) for name, each in vars(given).items() if each}
    return checked_options(kind, _cli_parse_args=others, **joined)


def checked_options(kind: type[T], **values: Any) -> T:
    from pydantic import ValidationError  # `m2a --help` doesn't wait for it

    try:
        return kind(**values)
    except ValidationError as error:
        problems = (
            "".join(f"--{name}: ".replace("_", "-") for name in problem["loc"][:1])
            + problem["msg"].removeprefix("Value error, ")
            for problem in error.errors()
        )
        raise SettingsError("; ".join(problems)) from None


def plain_console(*, stderr: bool = False) -> "Console":
    """A console that prints labels and paths as they are, whatever brackets they hold."""
    from rich.console import Console  # the speed benchmark runs without it

    if isinstance(sys.stdout, io.TextIOWrapper):  # a class's name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def commas(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def several(read: Callable[[str], T]) -> Callable[[str], list[T]]:
    """For a flag of one value or more, with commas between them."""

    def values(text: str) -> list[T]:
        return [read(part.strip()) for part in text.split(",")]

    return values


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def chosen(text: str) -> list[str]:
        found = commas(text.lower())
        if unknown := [name for name in found or [""] if name not in choices]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; there are {', '.join(choices)}")
        return found

    return chosen


def names(text: str) -> list[str]:
    """The classes of `--labels`: `a,b,c`, or a file with that line or one name on each."""
    are_names = not os.path.exists(text) and ("," in text or not {".", "/"} & set(text))
    lines = [text] if are_names else read_list(Path(text))
    found = commas(lines[0]) if len(lines) == 1 else lines
    if not found:
        raise DataError(f"--labels {text} names no classes")
    first: dict[str, int] = {}
    for index, name in enumerate(found):
        if (earlier := first.setdefault(label_key(name), index)) != index:
            raise DataError(
                f"--labels names one class twice, as {found[earlier]!r} (index {earlier}) and "
                f"{name!r} (index {index}); give each class a name of its own"
            )
    return found
