"""Where streams and snapshots outlive the process."""

from pathlib import Path

from service.storage.base import Store
from service.storage.folder import FolderStore


def open_store(place: str, s3_endpoint: str | None = None) -> Store:
    if not place.startswith("s3://"):
        return FolderStore(Path(place).expanduser())
    from service.storage.s3 import S3Store  # boto3 is an extra

    return S3Store(place, s3_endpoint)
