"""HLS: choosing a variant, and fetching its files for FFmpeg, which would check no certificate."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urljoin

import av
import httpx

from m2a.errors import DataError
from m2a.media.video.addresses import advice, is_http, without_secrets
from m2a.media.video.trust import TRUST_IT, Trust
from m2a.network import certificate_trouble, http_client

START = b"#EXTM3U"
VARIANT = re.compile(r"^#EXT-X-STREAM-INF:(.*)\n(?:\s|#.*\n)*(\S.*?)\s*$", re.MULTILINE)
LARGEST_PLAYLIST = 32 << 20
MOST_REDIRECTS = 8


def best_variant(playlist: bytes) -> str | None:
    """The address of the most pixels, and then of the most bits. None for a list of segments."""

    def rank(variant: tuple[str, str]) -> tuple[int, int]:
        size = re.search(r"RESOLUTION=(\d+)x(\d+)", variant[0])
        rate = re.search(r"(?<!-)BANDWIDTH=(\d+)", variant[0])
        return int(size[1]) * int(size[2]) if size else 0, int(rate[1]) if rate else 0

    variants = VARIANT.findall(playlist.decode(errors="replace"))
    return max(variants, key=rank)[1] if variants else None


def local_playlist(path: Path) -> str:
    variant = best_variant(path.read_bytes())
    return str(path.parent / variant if variant else path)


class RemotePlaylist:
    """`url` lists the best variant's segments, and `open` is FFmpeg's way to each file."""

    def __init__(self, source: str, trust: Trust, silence_seconds: float) -> None:
        self._source, self._trust, self._silence_seconds = source, trust, silence_seconds
        self._clients: dict[str, httpx.Client] = {}
        self._login: httpx.Auth | None = None
        self._failed = False
        try:
            self._camera = httpx.URL(source)
            self.url, text = self._read(self._camera.copy_with(userinfo=b""))
            if variant := best_variant(text):
                self.url, _ = self._read(httpx.URL(urljoin(self.url, variant)))
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise self._unreadable(error) from None

    def open(self, url: str, _flags: int, options: dict[str, str]) -> "Download":
        return Download(self._chunks(url, options))

    def _chunks(self, url: str, options: dict[str, str]) -> Iterator[bytes]:
        if self._failed:  # FFmpeg tries the other files before it passes a failure on
            return
        try:
            if url.startswith("crypto+"):
                yield from _decrypted(self._part(url.removeprefix("crypto+"), options), options)
            else:
                yield from self._part(url, options)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            if url == self.url or certificate_trouble(error):  # a lost segment is only a gap
                self._failed = True
                raise self._unreadable(error) from None

    def _part(self, url: str, options: dict[str, str]) -> Iterator[bytes]:
        if url.startswith("data:"):  # a key may be written into the playlist
            yield base64.b64decode(url.partition(",")[2])
            return
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0))
        headers = {"Range": f"bytes={start}-{end - 1}"} if end else {}
        with closing(self._get(httpx.URL(url), headers)) as response:
            place = start if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
            for chunk in response.iter_bytes():
                yield chunk[max(start - place, 0) : max(end - place, 0) if end else None]
                place += len(chunk)

    def _read(self, url: httpx.URL) -> tuple[str, bytes]:
        """Where a playlist is after any redirects, and its text."""
        with closing(self._get(url, {})) as response:
            return str(response.url), Download(response.iter_bytes()).read(LARGEST_PLAYLIST)

    def _get(self, url: httpx.URL, headers: dict[str, str]) -> httpx.Response:
        camera = self._camera
        for _ in range(MOST_REDIRECTS):
            if not is_http(str(url)):
                raise httpx.UnsupportedProtocol("")
            own = (url.scheme, url.netloc) == (camera.scheme, camera.netloc)
            if url.host not in self._clients:
                self._clients[url.host] = http_client(
                    str(url), verify=self._trust.context, timeout=self._silence_seconds
                )
            http, name = self._clients[url.host], url.host == camera.host and self._trust.tls_name
            request = http.build_request(
                "GET", url, headers=headers, extensions={"sni_hostname": name} if name else {}
            )
            response = http.send(request, stream=True, auth=self._login if own else None)
            if response.is_success:
                return response
            response.close()
            if response.next_request:
                url = response.next_request.url
            elif response.status_code == 401 and own and camera.userinfo and not self._login:
                digest = "digest " in response.headers.get("WWW-Authenticate", "").lower()
                kind = httpx.DigestAuth if digest else httpx.BasicAuth
                self._login = kind(camera.username, camera.password)
            else:
                response.raise_for_status()
        raise httpx.TooManyRedirects("")

    def _unreadable(self, error: Exception) -> DataError:
        """The error's own text would hold the whole URL."""
        if trouble := certificate_trouble(error):
            reason = f"it or its segments' host {trouble}; {TRUST_IT}"
        elif isinstance(error, httpx.HTTPStatusError):
            status = error.response.status_code
            reason = f"it answers {status}{advice(self._source, refused=status in (401, 403))}"
        else:
            reason = "it doesn't answer"
        return DataError(f"can't read {without_secrets(self._source)}: {reason}")


class Download:
    """As much of a file as FFmpeg needs."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = chunks, bytearray()

    def read(self, count: int) -> bytes:
        while len(self._left) < count and (chunk := next(self._chunks, None)) is not None:
            self._left += chunk
        taken = bytes(self._left[:count])
        del self._left[:count]
        return taken


def _decrypted(chunks: Iterable[bytes], options: dict[str, str]) -> Iterator[bytes]:
    """A segment in AES-128, through FFmpeg's own cipher."""
    url = f"crypto:data:video/mp2t;base64,{base64.b64encode(b''.join(chunks)).decode()}"
    secret = {name: options[name] for name in ("key", "iv")}
    with suppress(av.FFmpegError), av.open(url, format="data", container_options=secret) as plain:
        yield from map(bytes, plain.demux())
