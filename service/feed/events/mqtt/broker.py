"""Where a broker is, and how to log in to it. No error repeats a URL or a login."""

import re
from contextlib import suppress
from ssl import SSLContext
from urllib.parse import unquote, urlsplit

from m2a.errors import SettingsError
from m2a.media.video.addresses import ENCODE_IT, is_url, without_secrets
from m2a.network import trusting
from service.feed.events.destination import secret
from service.feed.events.options import EventFlags

PORTS = {"mqtt": 1883, "mqtts": 8883}
LONGEST_PREFIX = 200
PREFIX = re.compile(rf"(?!\$)[^+#]{{1,{LONGEST_PREFIX}}}")


class Broker:
    def __init__(self, address: str, options: EventFlags) -> None:
        url = address if is_url(address) else f"mqtt://{address}"
        self.name = f"the broker at {without_secrets(url)}"
        self.host, self.port = _host_and_port(url)
        parts = urlsplit(url)
        self.user = unquote(parts.username or "") or secret("M2A_MQTT_USERNAME")
        self.password = unquote(parts.password or "") or secret("M2A_MQTT_PASSWORD")
        if self.password and not self.user:
            raise SettingsError("the broker's password needs a user name; set M2A_MQTT_USERNAME")
        self.tls = _tls(options) if parts.scheme == "mqtts" else None
        if not self.tls and (options.mqtt_ca or options.mqtt_cert or options.mqtt_key):
            raise SettingsError("certificates are for TLS, so start --mqtt with mqtts://")
        self.prefix = _prefix("--mqtt-topic", options.mqtt_topic)
        is_off = options.mqtt_discovery.lower() in ("off", "false", "no", "none", "")
        self.discovery = None if is_off else _prefix("--mqtt-discovery", options.mqtt_discovery)


def _prefix(flag: str, text: str) -> str:
    prefix = text.rstrip("/")
    if not (prefix.isprintable() and PREFIX.fullmatch(prefix)):
        raise SettingsError(
            f"{flag} must be 1 to {LONGEST_PREFIX} printable characters, without + or #, "
            "and can't start with $"
        )
    return prefix


def _host_and_port(url: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        has_more = parts.path.strip("/") or parts.query or parts.fragment
        if parts.scheme in PORTS and parts.hostname and not has_more:
            return parts.hostname, parts.port or PORTS[parts.scheme]
    raise SettingsError(
        f"--mqtt must be mqtt://host:port or mqtts://host:port, with no path; {ENCODE_IT}"
    )


def _tls(options: EventFlags) -> SSLContext:
    context = trusting(options.mqtt_ca, "--mqtt-ca")
    if options.mqtt_cert or options.mqtt_key:
        try:  # without a password, OpenSSL would ask the terminal for one
            context.load_cert_chain(options.mqtt_cert or "", options.mqtt_key, password="")
        except OSError:
            raise SettingsError(
                "--mqtt-cert and --mqtt-key must be a certificate and its unencrypted key, "
                "in PEM files that can be read"
            ) from None
    return context
