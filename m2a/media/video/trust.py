"""Which certificate a camera must show before it gets its password."""

import socket
import ssl
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import certifi

from m2a.network import certificate_trouble, trusting

TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
HANDSHAKE_SECONDS = 5
TRUST_IT = (
    "name its certificate with --camera-ca, "
    "and with --camera-tls-name the host that it was made for, if that is another"
)


@dataclass(frozen=True)
class Trust:
    ca: str | None = None  # a PEM file, in place of the system's authorities
    tls_name: str | None = None  # in place of the URL's host

    def __post_init__(self) -> None:
        if self.ca:
            _context(self.ca)

    @property
    def context(self) -> ssl.SSLContext:
        return _context(self.ca or _system_file())

    @property
    def ffmpeg_options(self) -> dict[str, str]:
        options = {"tls_verify": "1", "ca_file": str(self.ca or _system_file())}
        return options | ({"verifyhost": self.tls_name} if self.tls_name else {})

    def refusal(self, url: str) -> str | None:
        """Why a host's certificate doesn't pass, which FFmpeg keeps to itself. Nothing is sent."""
        try:
            parts = urlsplit(url)
            address = (parts.hostname, parts.port or TLS_PORTS[parts.scheme])
            name = self.tls_name or parts.hostname
            with socket.create_connection(address, HANDSHAKE_SECONDS) as plain:
                self.context.wrap_socket(plain, server_hostname=name).close()
        except (OSError, KeyError, ValueError) as error:
            return certificate_trouble(error)
        return None


@cache
def _context(file: str) -> ssl.SSLContext:
    context = trusting(file, "--camera-ca")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # a camera's own needs no authority
    return context


@cache
def _system_file() -> str:
    """PyAV's FFmpeg would look only where Red Hat keeps its authorities."""
    paths = ssl.get_default_verify_paths()
    debian = Path(paths.capath or "/etc/ssl/certs", "ca-certificates.crt")
    return paths.cafile or (str(debian) if debian.is_file() else certifi.where())
