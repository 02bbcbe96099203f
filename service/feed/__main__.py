"""Send a video, a folder or cameras to the server, and print predictions as JSON lines."""

import argparse
import os
import re
from pathlib import Path
from typing import NoReturn

from m2a.cli import DEFAULT_URL, STREAM_NAME, errors_as_one_line, positive
from m2a.errors import DataError, SettingsError
from service.feed.addresses import without_secrets
from service.feed.cameras import Camera, read_cameras, read_threshold, roi_parameter
from service.feed.events.flags import add_event_flags
from service.feed.events.settings import read_event_settings
from service.feed.running import on_stop_signals, run_cameras
from service.feed.sender import connect
from service.feed.trust import Trust


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse repeats an ambiguous `--flag=value`, whose value may hold a password."""
        super().error(re.sub(r"(?s)^(ambiguous option: [^=]*)=.*( could match)", r"\1\2", message))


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
    on_stop_signals(os._exit)
    parser = Parser(prog="m2a feed", description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True).add_argument
    what("source", nargs="?", help="a video file, a folder of images, or a URL")
    what(
        "--cameras",
        type=Path,
        help="a CSV of stream,source, whose further columns, such as fps or roi, replace flags",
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
    add(
        "--camera-ca",
        metavar="FILE",
        default=os.environ.get("M2A_CAMERA_CA", "").strip() or None,
        help="a camera's own certificate, or its authority, to trust; or set M2A_CAMERA_CA",
    )
    add(
        "--camera-tls-name",
        metavar="HOST",
        help="the host that the camera's certificate was made for, if it isn't the URL's",
    )
    add(
        "--keep-running",
        action="store_true",
        help="wait for a signal once the sources end, so that no supervisor sends them again",
    )
    add_event_flags(parser)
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
        Trust(options.camera_ca, options.camera_tls_name),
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
    settings = read_event_settings(options, [camera.stream for camera in cameras])
    run_cameras(
        cameras,
        connect(options.url),
        settings,
        options.flush_seconds,
        keep_running=options.keep_running,
    )


if __name__ == "__main__":
    main()
