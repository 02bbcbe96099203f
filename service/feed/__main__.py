"""`m2a feed`: its flags, and the cameras that they name."""

import os
from pathlib import Path
from typing import Any

from pydantic import Field
from pydantic_settings import BaseSettings, CliUnknownArgs, InitSettingsSource, SettingsConfigDict

from m2a.cli import DEFAULT_URL, errors_as_one_line, parse_options
from m2a.errors import SettingsError
from service.feed.cameras import Camera, read_cameras
from service.feed.events.options import EventOptions

# Only these, since the server's M2A_ROI or M2A_SAVE_FRAMES may be in the same environment.
VARIABLES = ["camera_ca", "webhook", "webhook_ca"]
VARIABLES += ["mqtt", "mqtt_topic", "mqtt_discovery", "mqtt_ca", "mqtt_cert", "mqtt_key"]


class Options(EventOptions, Camera, BaseSettings):
    """Send a video, a folder or cameras to the server, and print predictions as JSON lines.

    Other users can read a command line, so variables stand in for the flags of their names:
    M2A_CAMERA_CA, M2A_MQTT, M2A_MQTT_TOPIC, M2A_MQTT_DISCOVERY, M2A_MQTT_CA, M2A_MQTT_CERT,
    M2A_MQTT_KEY, M2A_WEBHOOK and M2A_WEBHOOK_CA. Logins are M2A_MQTT_USERNAME, M2A_MQTT_PASSWORD
    and M2A_WEBHOOK_TOKEN.
    """

    model_config = SettingsConfigDict(
        cli_prog_name="m2a feed",
        cli_kebab_case=True,
        cli_implicit_flags=True,
        cli_hide_none_type=True,
        cli_parse_none_str="not set",  # `--roi null` is the whole frame
        cli_ignore_unknown_args=True,  # argparse would print them, and one may hold a password
    )

    cameras: Path | None = Field(
        None, description="a CSV of stream,source, whose further columns replace flags"
    )
    url: str = Field(DEFAULT_URL, description="the server")
    keep_running: bool = Field(
        False, description="once the sources end, wait for a signal, so that nothing restarts them"
    )
    unknown: CliUnknownArgs

    @classmethod
    def settings_customise_sources(cls, *_: Any, **__: Any) -> tuple[InitSettingsSource]:
        given = {name: os.environ.get(f"M2A_{name.upper()}", "").strip() for name in VARIABLES}
        return (InitSettingsSource(cls, {name: text for name, text in given.items() if text}),)


@errors_as_one_line()
def main() -> None:
    options = parse_options(Options)
    if options.unknown:
        shown = (word.split("=")[0] if word.startswith("--") else "…" for word in options.unknown)
        raise SettingsError(
            f"unknown arguments: {' '.join(shown)}; quote a source that has spaces; "
            "usage: m2a feed SOURCE [FLAGS]"
        )
    if bool(options.source) == bool(options.cameras):
        raise SettingsError("give either a source or --cameras")
    from service.feed.running import run_cameras  # `--help` works without the `video` extra

    cameras = read_cameras(options.cameras, options) if options.cameras else [options]
    if not cameras:
        raise SettingsError(f"{options.cameras} lists no cameras")
    run_cameras(cameras, options.url, options, keep_running=options.keep_running)


if __name__ == "__main__":
    main()
