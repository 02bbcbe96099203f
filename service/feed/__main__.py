"""Send a video, a folder or cameras to the server, and print predictions as JSON lines."""

import argparse
import os
import re
import signal
import sys
import threading
from pathlib import Path

from m2a.cli import DEFAULT_URL, STREAM_NAME, errors_as_one_line, positive
from m2a.errors import DataError, M2AError, SettingsError
from service.feed.addresses import without_secrets
from service.feed.cameras import Camera, read_cameras, read_threshold, roi_parameter
from service.feed.feeding import feed
from service.feed.sender import connect, say


def frame_rate(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be 0 or more")
    return float(text)


def region(text: str) -> str:
    try:
        return roi_parameter(text)
    except SettingsError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def threshold(text: str) -> float:
    try:
        return read_threshold(text)
    except ValueError:
        raise argparse.ArgumentTypeError("must be a number from 0 to 1") from None


@errors_as_one_line()
def main() -> None:
    # Every line is flushed as it is printed, and a decoder's thread can't be interrupted.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda number, _: os._exit(128 + number))
    parser = argparse.ArgumentParser(prog="m2a feed", description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("source", nargs="?", help="a video file, a folder of images, or a URL")
    what(
        "--cameras",
        type=Path,
        help="a CSV of stream,source and optionally fps,batch_size,recorded_fps,roi,threshold",
    )
    add = parser.add_argument
    add("--url", default=DEFAULT_URL, help="the server (%(default)s)")
    add("--stream", default="default", help="(%(default)s)")
    add(
        "--fps",
        type=frame_rate,
        default=1,
        help="frames taken for each real second; 0 is all (1)",
    )
    add(
        "--recorded-fps",
        type=frame_rate,
        help="a recording's true rate, if its timestamps are wrong",
    )
    add("--batch-size", type=positive, default=1, help="frames in a request (%(default)s)")
    add("--no-adapt", dest="adapt", action="store_false", help="only predict")
    add("--roi", type=region, help="the part to look at: left,top,right,bottom as shares, 0 to 1")
    add(
        "--threshold",
        type=threshold,
        help="confidence under which a box is left out, or an answer is uncertain",
    )
    options, extra = parser.parse_known_args()
    if extra:  # argparse would print them, and one may be the end of a password with a space
        shown = (word.split("=")[0] if word.startswith("--") else "…" for word in extra)
        parser.error(f"unrecognized arguments: {' '.join(shown)}; quote a source that has spaces")
    usual = (
        options.fps,
        options.batch_size,
        options.adapt,
        options.recorded_fps,
        options.roi,
        options.threshold,
    )
    cameras = (
        read_cameras(options.cameras, *usual)
        if options.cameras
        else [Camera(options.stream, options.source, *usual)]
    )
    if wrong := [
        camera.stream for camera in cameras if not re.fullmatch(STREAM_NAME, camera.stream)
    ]:
        raise DataError(
            f"{without_secrets(wrong[0])!r} can't name a stream; use 1 to 64 letters, digits, "
            "dots, dashes or underscores"
        )
    http, finished = connect(options.url), []

    def run(camera: Camera) -> None:
        try:
            feed(camera, http)
            finished.append(camera)
        except BrokenPipeError:  # whoever read the predictions has had enough
            os._exit(0)
        except (M2AError, OSError) as error:
            say(camera.stream, f"error: {error}")

    threads = [threading.Thread(target=run, args=[camera], daemon=True) for camera in cameras]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    sys.exit(int(len(finished) < len(cameras)))


if __name__ == "__main__":
    main()
