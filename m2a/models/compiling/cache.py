"""Graphs on the disk. They spare a start its tracing, and their weights stay out of memory."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from m2a.files import cache_folder, write_whole
from m2a.models.compiling.graphs import Graph, core, openvino

MOST_BYTES = 4 << 30  # the graphs that were used longest ago make room
FILE = "graph.xml"


def use_cached(identity: bytes, make: Callable[[], Graph], use: Callable[[Graph], None]) -> None:
    """A graph that `use` refuses is made again, as each is where the cache can't be written."""
    folder = _place("graphs", identity)
    with suppress(OSError, RuntimeError):
        use(core.read_model(folder / FILE))
        with suppress(OSError):
            os.utime(folder)
        return
    graph = make()
    with suppress(OSError, RuntimeError):
        _write(graph, folder)
        graph = core.read_model(folder / FILE)
    use(graph)


def recall(question: bytes) -> bool | None:
    with suppress(OSError):
        return _place("verdicts", question).read_bytes() == b"yes"
    return None


def remember(question: bytes, answer: bool) -> None:
    with suppress(OSError):
        write_whole(_place("verdicts", question), b"yes" if answer else b"no")


def _place(kind: str, identity: bytes) -> Path:
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = " ".join(map(version, ["torch", "openvino"])).encode()
    return cache_folder() / kind / hashlib.sha256(code + versions + identity).hexdigest()[:32]


def _write(graph: Graph, folder: Path) -> None:
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    shutil.rmtree(folder, ignore_errors=True)  # it is damaged, if it is there
    kept = 0
    for other in sorted(folder.parent.iterdir(), key=lambda each: -each.stat().st_mtime):
        if (kept := kept + sum(file.stat().st_size for file in other.glob("*"))) > MOST_BYTES:
            shutil.rmtree(other, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        openvino.save_model(graph, Path(scratch, FILE), compress_to_fp16=False)
        Path(scratch).rename(folder)
