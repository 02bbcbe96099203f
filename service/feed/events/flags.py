"""The flags for events."""

import argparse
import os
from pathlib import Path

from m2a.cli import positive

# A command line is open to other users, so what describes a destination is also a variable.
DESTINATION_FLAGS = {
    "mqtt": ("URL", "a broker, as mqtt://host:1883 or mqtts://host:8883"),
    "mqtt-topic": ("PREFIX", "a stream's topic is PREFIX/STREAM, by default m2a/STREAM"),
    "mqtt-ca": ("FILE", "the authority that signed the broker's certificate"),
    "mqtt-cert": ("FILE", "a client certificate for the broker"),
    "mqtt-key": ("FILE", "that certificate's key, if it is in a file of its own"),
    "webhook": ("URL", "where to post each line"),
    "webhook-ca": ("FILE", "the authority that signed the hook's certificate"),
}
LOGINS = "Logins are M2A_MQTT_USERNAME, M2A_MQTT_PASSWORD and M2A_WEBHOOK_TOKEN."
DEFAULT_HOLD, DEFAULT_MIN_SHIFT = 1, 0.05


def seconds(text: str) -> float:
    if not 0 < float(text) <= 86400:
        raise argparse.ArgumentTypeError("must be over 0, and a day at most")
    return float(text)


def share(text: str) -> float:
    if not 0 < float(text) <= 1:
        raise argparse.ArgumentTypeError("must be over 0, and 1 at most")
    return float(text)


def add_event_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("events", LOGINS).add_argument
    for flag, (kind, meaning) in DESTINATION_FLAGS.items():
        variable = "M2A_" + flag.upper().replace("-", "_")
        given = os.environ.get(variable, "").strip() or None
        add(f"--{flag}", metavar=kind, default=given, help=f"{meaning}; or set {variable}")
    add("--on-change", action="store_true", help="print, publish and save only the changes")
    add(
        "--hold",
        type=positive,
        metavar="FRAMES",
        help=f"frames that must show a new state before it is a change ({DEFAULT_HOLD})",
    )
    add(
        "--min-shift",
        type=share,
        metavar="SHARE",
        help=f"how far a segmenter's share of a class must move ({DEFAULT_MIN_SHIFT})",
    )
    add("--save-frames", type=Path, metavar="FOLDER", help="keep the frame of each line")
    add(
        "--backlog",
        type=positive,
        default=1000,
        metavar="EVENTS",
        help="how many of a stream's events wait for a broker or a hook (%(default)s)",
    )
    add(
        "--offline-after",
        type=seconds,
        metavar="SECONDS",
        help="a stream without answers for this long is offline (30, or three batches' time)",
    )
    add(
        "--flush-seconds",
        type=seconds,
        default=5,
        metavar="SECONDS",
        help="how long waiting events may delay the exit (%(default)s)",
    )
