"""What every client of ours agrees on: proxies, certificates, and when to try again."""

import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx

from m2a.errors import SettingsError

PRIVATE_NETWORKS = [
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "100.64.0.0/10"),
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::/127", "fc00::/7", "fe80::/10"),
    )
]
PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")
STRICT_REFUSALS = range(78, 95)  # OpenSSL's codes for what X509_V_FLAG_X509_STRICT checks
RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 300.0


def skips_proxy(url: str) -> bool:
    """Whether a proxy is set, and this host is on the machine or on a private network.

    The proxy is meant for the internet. It would see the frames and the key, and deliver neither.
    """
    if not getproxies().keys() & {"http", "https", "all"}:
        return False
    try:
        host = (urlsplit(url).hostname or "").rstrip(".")
        if not {".", ":"} & set(host) or host.endswith(PRIVATE_DOMAINS):
            return True
        addresses = [ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except (OSError, ValueError):  # behind a proxy, the internet's names may not resolve
        return False
    plain = (getattr(address, "ipv4_mapped", None) or address for address in addresses)
    return any(address in network for address in plain for network in PRIVATE_NETWORKS)


def http_client(url: str, **options: Any) -> httpx.Client:
    """A client for requests to this URL's host."""
    if "verify" not in options:  # without `trust_env`, httpx would also ignore SSL_CERT_FILE
        options["verify"] = httpx.create_ssl_context()
    return httpx.Client(trust_env=not skips_proxy(url), **options)


def retry_seconds(response: httpx.Response) -> float:
    """`Retry-After` holds whole seconds or a date."""
    text = response.headers.get("Retry-After", "")
    try:
        seconds = (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except ValueError:
        return RETRY_SECONDS
    return min(max(seconds, RETRY_SECONDS), LONGEST_RETRY_SECONDS)


def trusting(authority: str | None, flag: str) -> ssl.SSLContext:
    """The certificates in a file, or else the system's."""
    try:
        return ssl.create_default_context(cafile=authority)
    except OSError:
        raise SettingsError(f"{flag} must be a PEM file of certificates that can be read") from None


def certificate_trouble(error: BaseException | None) -> str | None:
    """What to say of the other side, if its certificate is behind this error."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if not isinstance(error, ssl.SSLCertVerificationError):
        return None
    trouble = f"has a certificate that isn't trusted ({error.verify_message})"
    if error.verify_code in STRICT_REFUSALS:
        trouble += (
            "; since 3.13, Python makes strict X.509 checks, so make the certificates again, "
            "with basicConstraints=critical,CA:TRUE and keyUsage=keyCertSign for the authority, "
            "and a subjectAltName and an authorityKeyIdentifier for the host"
        )
    return trouble
