"""`serve --cameras` beside a bare script and a server with a feeder, or left to run with edits."""

import argparse
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

import psutil

from evaluation.speed.servers import Running, our_server
from evaluation.speed.subject import MB, Subject
from m2a.cli import errors_as_one_line, positive

WARM_SECONDS = 12
EDIT_SECONDS, REPORT_SECONDS = 10, 300
GATE = '{"gate": [[0.5, 1], [0.5, 0]]}'


class Contender(NamedTuple):
    processes: list[psutil.Process]
    frames: Callable[[], float]  # detected on so far


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in with_children(processes))


def with_children(processes: list[psutil.Process]) -> list[psutil.Process]:
    return [each for one in processes for each in (one, *one.children(recursive=True))]


def write_cameras(file: Path, sources: dict[str, str], fps: float) -> None:
    rows = (f"{name},{source},{fps}\n" for name, source in sources.items())
    file.write_text("stream,source,fps\n" + "".join(rows))


@contextmanager
def serving(options: argparse.Namespace, *flags: str) -> Iterator[Running]:
    flags = ("--layout", "yolox", *flags, *["--lines", GATE] * options.count)
    with our_server(Subject(str(options.model), False, "cpu", "auto"), *flags) as server:
        yield server


@contextmanager
def script(*command: object) -> Iterator[Contender]:
    """One that prints a line for each frame."""
    with TemporaryFile("a+b") as out:
        process = psutil.Popen([sys.executable, "-m", *map(str, command)], stdout=out)
        try:
            yield Contender([process], lambda: out.seek(0) + sum(1 for _ in out))
        finally:
            process.kill()
            process.wait()


@contextmanager
def contender(name: str, options: argparse.Namespace, file: Path) -> Iterator[Contender]:
    if name == "bare":
        arguments = options.model, options.source, options.cameras, options.fps
        with script("evaluation.speed.site.bare", *arguments) as bare:
            yield bare
    elif name == "serve --cameras":
        with serving(options, "--cameras", str(file)) as server:
            yield Contender(
                [server.process],
                lambda: sum(server.metric("m2a_answered_frames_total", "served_by").values()),
            )
    else:
        with (
            serving(options) as server,
            script("service.feed", "--cameras", file, "--url", server.url) as feeder,
        ):
            yield Contender([server.process, *feeder.processes], feeder.frames)


def compare(options: argparse.Namespace, file: Path) -> None:
    """They take turns, and none's start is timed."""
    write_cameras(file, {f"c{n}": options.source for n in range(options.cameras)}, options.fps)
    runs: dict[str, list[tuple[float, float]]] = {"bare": [], "serve --cameras": [], "feeder": []}
    for name in [*runs] * options.rounds:
        with contender(name, options, file) as (processes, frames):
            time.sleep(WARM_SECONDS)
            before = frames(), cpu_seconds(processes)
            time.sleep(options.seconds)
            used = cpu_seconds(processes) - before[1]
            runs[name].append((used / options.seconds, (frames() - before[0]) / options.seconds))
    bare = median(cores for cores, _ in runs["bare"])
    for name, found in runs.items():
        cores, rate = map(median, zip(*found, strict=True))
        print(f"{name:16}{cores:6.3f} cores {cores / bare:5.2f} × bare {rate:6.1f} frames/s")


def churn(options: argparse.Namespace, file: Path) -> None:
    """Half of the cameras stay. One of the others is replaced or broken every few seconds."""
    draws, lost = random.Random(0), "rtsp://127.0.0.1:9/"
    sources = {f"c{n}": options.source for n in range(options.cameras)}
    steady, spare = list(sources)[::2], [f"spare{n}" for n in range(options.cameras)]
    write_cameras(file, sources, options.fps)
    with serving(options, "--cameras", str(file)) as server:
        for elapsed in range(0, 60 * options.minutes + 1, EDIT_SECONDS):
            spare.append(gone := draws.choice([name for name in sources if name not in steady]))
            del sources[gone]
            sources[spare.pop(0)] = options.source
            write_cameras(file, sources | {"lost": f"{lost}{elapsed}"}, options.fps)
            time.sleep(EDIT_SECONDS)
            if elapsed % REPORT_SECONDS == 0:
                cameras = server.http.get("/cameras").json()["cameras"]
                dropped = sum(each["dropped"] for each in cameras if each["stream"] in steady)
                print(f"{elapsed // 60:3} min: {holdings(server)}, {dropped} dropped", flush=True)


def holdings(server: Running) -> str:
    """Memory leaves out the libraries' files. It counts what readers share once for each."""
    found = []
    for each in with_children([server.process]):
        with suppress(psutil.NoSuchProcess):
            size = (memory := each.memory_info()).rss - memory.shared
            found.append((size / MB, each.num_threads(), each.num_fds()))
    memory, threads, descriptors = map(sum, zip(*found, strict=True))
    return (
        f"{memory:.0f} MB ({found[0][0]:.0f} the server's), {len(found)} processes, "
        f"{threads} threads, {descriptors} descriptors"
    )


@errors_as_one_line()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m evaluation.speed.site", description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, required=True, help="a YOLOX, as it is exported")
    add("--source", required=True, help="an RTSP address, which stands for every camera")
    add("--cameras", type=positive, default=8, help="(%(default)s)")
    add("--fps", type=float, default=2, help="frames to detect on, of each camera (%(default)s)")
    add("--count", action="store_true", help="have m2a track and count too, unlike the script")
    add("--seconds", type=positive, default=20, help="of each turn (%(default)s)")
    add("--rounds", type=positive, default=3, help="(%(default)s)")
    add("--minutes", type=positive, help="run for so long with cameras that come and go")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        (churn if options.minutes else compare)(options, Path(folder) / "cameras.csv")


if __name__ == "__main__":
    main()
