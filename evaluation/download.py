"""The official archives: offered, fetched with resume, checked and unpacked."""

import hashlib
import os
import sys
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import httpx
from rich.console import Console
from rich.progress import DownloadColumn, Progress
from rich.prompt import Confirm

from evaluation.corruptions import CORRUPTIONS
from m2a.errors import DataError
from m2a.network import http_client


@dataclass(frozen=True)
class Archive:
    record: int
    file: str
    md5: str
    gigabytes: float
    corruptions: Sequence[str] = CORRUPTIONS


ARCHIVES = {
    "imagenet_c": [
        Archive(2235448, "noise.tar", "e80562d7f6c3f8834afb1ecf27252745", 22.6, CORRUPTIONS[:3]),
        Archive(2235448, "blur.tar", "2d8e81fdd8e07fef67b9334fa635e45c", 7.1, CORRUPTIONS[3:7]),
        Archive(
            2235448, "weather.tar", "33ffea4db4d93fe4a428c40a6ce0c25d", 12.8, CORRUPTIONS[7:11]
        ),
        Archive(2235448, "digital.tar", "89157860d7b10d5797849337ca2e5c03", 7.8, CORRUPTIONS[11:]),
    ],
    "cifar10_c": [Archive(2535967, "CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499", 2.9)],
    "cifar100_c": [Archive(3555552, "CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3", 2.9)],
}


def offer(archives: Sequence[Archive], folder: Path, console: Console, *, agreed: bool) -> Path:
    """The folder that holds these archives' content, after fetching what it lacks."""
    marks = {folder / f".{archive.file}.unpacked": archive for archive in archives}
    missing = {mark: archive for mark, archive in marks.items() if not mark.exists()}
    if missing and not agreed:
        size = sum(archive.gigabytes for archive in missing.values())
        offered = f"the official files are a download of about {size:.1f} GB, into {folder}"
        question = f"No --data: {offered}. Go on?"
        if not (sys.stdin.isatty() and Confirm.ask(question, console=console)):
            raise DataError(f"{offered}; pass --download to fetch them, or --data for your own")
    folder.mkdir(parents=True, exist_ok=True)
    for mark, archive in missing.items():
        _fetch(archive, partial := folder / f"{archive.file}.part", console)
        mark.touch()
        partial.unlink()
    return folder


def _fetch(archive: Archive, partial: Path, console: Console) -> None:
    site = os.environ.get("M2A_ZENODO_URL", "https://zenodo.org")
    url = f"{site}/records/{archive.record}/files/{archive.file}"
    try:
        _resume(url, partial, console)
        with partial.open("rb") as file:
            md5 = hashlib.file_digest(file, "md5").hexdigest()
        if md5 != archive.md5:
            partial.unlink()
            raise DataError(f"{archive.file} has the checksum {md5}, not {archive.md5}; run again")
        with tarfile.open(partial) as tar:
            tar.extractall(partial.parent, filter="data")
    except httpx.HTTPError as error:
        raise DataError(f"downloading {url} failed; run again to resume ({error!r})") from error
    except tarfile.TarError as error:
        raise DataError(f"can't unpack {partial}: {error}") from error


def _resume(url: str, partial: Path, console: Console) -> None:
    partial.touch()
    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with (
        http_client(url, follow_redirects=True, timeout=60) as http,
        http.stream("GET", url, headers=headers) as response,
        Progress(*Progress.get_default_columns(), DownloadColumn(), console=console) as bar,
    ):
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch
        resumed = response.raise_for_status().status_code == httpx.codes.PARTIAL_CONTENT
        with partial.open("ab" if resumed else "wb") as file:
            total = file.tell() + int(response.headers.get("Content-Length", 0))
            task = bar.add_task(partial.stem, total=total or None, completed=file.tell())
            for chunk in response.iter_bytes():
                bar.advance(task, file.write(chunk))
