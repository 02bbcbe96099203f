"""From flags and variables to checked settings. No error repeats a URL or a login."""

import errno
import os
import re
import ssl
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import httpx

from m2a.errors import SettingsError, file_error
from m2a.files import make_private_folder
from service.feed.addresses import ENCODE_IT, check_url, is_http, is_url, without_secrets
from service.feed.events.flags import DEFAULT_HOLD, DEFAULT_MIN_SHIFT
from service.feed.events.webhook import Hook

if TYPE_CHECKING:
    from service.feed.events.mqtt_links import Links

MQTT_PORTS = {"mqtt": 1883, "mqtts": 8883}
LONGEST_PREFIX = 200


@dataclass(frozen=True)
class EventSettings:
    broker: "Links | None"
    hook: Hook | None
    frames: Path | None
    on_change: bool
    hold: int
    min_shift: float
    backlog: int
    offline_after: float | None


def read_event_settings(flags: Namespace, streams: Sequence[str] = ()) -> EventSettings:
    if (flags.hold or flags.min_shift) and not flags.on_change:
        raise SettingsError("--hold and --min-shift say what a change is, so add --on-change")
    return EventSettings(
        _broker(flags, streams) if flags.mqtt else None,
        _hook(flags) if flags.webhook else None,
        _writable(flags.save_frames) if flags.save_frames else None,
        flags.on_change,
        flags.hold or DEFAULT_HOLD,
        flags.min_shift or DEFAULT_MIN_SHIFT,
        flags.backlog,
        flags.offline_after,
    )


def _broker(flags: Namespace, streams: Sequence[str]) -> "Links":
    from service.feed.events.mqtt_connection import Broker  # paho is an extra
    from service.feed.events.mqtt_links import Links

    url = flags.mqtt if is_url(flags.mqtt) else f"mqtt://{flags.mqtt}"
    try:
        parts = urlsplit(url)
        port = parts.port or MQTT_PORTS[parts.scheme]
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError
        if parts.scheme not in MQTT_PORTS or not parts.hostname:
            raise ValueError
    except (ValueError, KeyError):
        raise SettingsError(
            f"--mqtt must be mqtt://host:port or mqtts://host:port, with no path; {ENCODE_IT}"
        ) from None
    user = unquote(parts.username or "") or _variable("M2A_MQTT_USERNAME")
    password = unquote(parts.password or "") or _variable("M2A_MQTT_PASSWORD")
    if password and not user:
        raise SettingsError("the broker's password needs a user name; set M2A_MQTT_USERNAME")
    secure = parts.scheme == "mqtts"
    if not secure and (flags.mqtt_ca or flags.mqtt_cert or flags.mqtt_key):
        raise SettingsError("certificates are for TLS, so start --mqtt with mqtts://")
    tls = _broker_tls(flags) if secure else None
    prefix = _prefix(flags.mqtt_topic or "m2a")
    broker = Broker(without_secrets(url), parts.hostname, port, prefix, user, password, tls)
    return Links(broker, streams)


def _prefix(text: str) -> str:
    prefix = text.rstrip("/")
    if not prefix.isprintable() or not re.fullmatch(f"(?!\\$)[^+#]{{1,{LONGEST_PREFIX}}}", prefix):
        raise SettingsError(
            f"--mqtt-topic must be 1 to {LONGEST_PREFIX} printable characters, without + or #, "
            "and can't start with $"
        )
    return prefix


def _broker_tls(flags: Namespace) -> ssl.SSLContext:
    context = _trusting(flags.mqtt_ca, "--mqtt-ca")
    if flags.mqtt_cert or flags.mqtt_key:
        try:  # without a password, OpenSSL would ask the terminal for one
            context.load_cert_chain(flags.mqtt_cert or "", flags.mqtt_key, password="")
        except OSError:
            raise SettingsError(
                "--mqtt-cert and --mqtt-key must be a certificate and its unencrypted key, "
                "in PEM files that can be read"
            ) from None
    return context


def _hook(flags: Namespace) -> Hook:
    if not is_http(flags.webhook):
        raise SettingsError("--webhook must start with http:// or https://")
    check_url(flags.webhook)
    try:
        url = httpx.URL(flags.webhook)
        # A / in a password makes the user name look like a host, which would get the events.
        cut_login = not url.userinfo and url.port and b"@" in url.raw_path
        if cut_login or not url.host or (url.port or 0) > 65535:
            raise ValueError
    except (httpx.InvalidURL, ValueError):
        raise SettingsError(f"--webhook is not a URL; {ENCODE_IT}") from None
    token = _variable("M2A_WEBHOOK_TOKEN")
    if token and not re.fullmatch("[!-~]+", token):
        raise SettingsError("M2A_WEBHOOK_TOKEN must be ASCII, without spaces")
    if token and url.userinfo:
        raise SettingsError("give the hook a login in its URL or M2A_WEBHOOK_TOKEN, but not both")
    if flags.webhook_ca and url.scheme != "https":
        raise SettingsError("certificates are for TLS, so start --webhook with https://")
    return Hook(flags.webhook, token, _trusting(flags.webhook_ca, "--webhook-ca"))


def _trusting(authority: str | None, flag: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError:
        raise SettingsError(f"{flag} must be a PEM file of certificates that can be read") from None


def _variable(name: str) -> str | None:
    """A secret that was made from a file often ends with a line break."""
    return os.environ.get(name, "").rstrip("\r\n") or None


def _writable(folder: Path) -> Path:
    try:
        make_private_folder(folder)
        TemporaryFile(dir=folder).close()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # a full disk mustn't stop the events
            raise file_error(error, "save frames", folder) from None
    return folder.absolute()
