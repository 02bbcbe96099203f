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

from m2a.errors import DataError
from m2a.network import http_client

ZENODO = "https://zenodo.org"


@dataclass(frozen=True)
class Archive:
    record: int
    file: str
    md5: str
    gigabytes: float
    corruptions: Sequence[str]


def offer(archives: Sequence[Archive], folder: Path, console: Console, *, agreed: bool) -> Path:
    """The folder that holds these archives' content, after fetching what it lacks."""
    missing = [archive for archive in archives if not _unpack(archive, folder).exists()]
    if missing and not agreed:
        size = sum(archive.gigabytes for archive in missing)
        question = f"the official files are a download of about {size:.1f} GB, into {folder}"
        if not sys.stdin.isatty() or not Confirm.ask(
            f"No --data: {question}. Go on?", console=console
        ):
            raise DataError(f"{question}; pass --download to fetch them, or --data for your own")
    for archive in missing:
        fetch(archive, folder, console)
    return folder


def fetch(archive: Archive, folder: Path, console: Console) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / f"{archive.file}.part"
    partial.touch()
    url = (
        f"{os.environ.get('M2A_ZENODO_URL', ZENODO)}/records/{archive.record}/files/{archive.file}"
    )
    try:
        _resume(url, partial, console)
    except httpx.HTTPError as error:
        raise DataError(f"downloading {url} failed; run again to resume ({error!r})") from error
    with partial.open("rb") as file:
        md5 = hashlib.file_digest(file, "md5").hexdigest()
    if md5 != archive.md5:
        partial.unlink()
        raise DataError(f"{archive.file} has the checksum {md5}, not {archive.md5}; run again")
    try:
        with tarfile.open(partial) as tar:
            tar.extractall(folder, filter="data")
    except tarfile.TarError as error:
        raise DataError(f"can't unpack {partial}: {error}") from error
    _unpack(archive, folder).touch()
    partial.unlink()


def _unpack(archive: Archive, folder: Path) -> Path:
    return folder / f".{archive.file}.unpacked"


def _resume(url: str, partial: Path, console: Console) -> None:
    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with (
        http_client(url, follow_redirects=True, timeout=60) as http,
        http.stream("GET", url, headers=headers) as response,
    ):
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to fetch
        response.raise_for_status()
        resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
        columns = (*Progress.get_default_columns(), DownloadColumn())
        with (
            partial.open("ab" if resumed else "wb") as file,
            Progress(*columns, console=console) as bar,
        ):
            total = file.tell() + int(response.headers.get("Content-Length", 0))
            task = bar.add_task(partial.stem, total=total or None, completed=file.tell())
            for chunk in response.iter_bytes():
                bar.advance(task, file.write(chunk))
