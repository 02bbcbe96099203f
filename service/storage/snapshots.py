"""Users' snapshots, kept until deleted. An id describes its file, so a list opens none of them."""

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from service.errors import Refusal
from service.schemas import SnapshotInfo
from service.storage.base import Content, Store

TIME = "%Y%m%dT%H%M%S%f"
ID = re.compile(
    r"(?P<stream>[\w.-]{1,64})-(?P<time>\d{8}T\d{12})-(?P<step>\d{1,16})-[0-9a-f]{6}", re.ASCII
)


@dataclass(frozen=True)
class Snapshots:
    store: Store

    def add(self, stream: str, step: int, data: Content) -> SnapshotInfo:
        while True:
            id = f"{stream}-{datetime.now(UTC):{TIME}}-{step}-{secrets.token_hex(3)}"
            if self.store.create(_key(id), data) and (info := _describe(id, len(data))):
                return info

    def all(self) -> list[SnapshotInfo]:
        """Oldest first."""
        found = (
            _describe(item.key.removeprefix("snapshots/").removesuffix(".safetensors"), item.size)
            for item in self.store.items("snapshots")
        )
        return sorted(filter(None, found), key=lambda info: info.created)

    def read(self, id: str, first: int | None = None) -> bytes:
        data = self.store.read(_key(id), first) if ID.fullmatch(id) else None
        if data is None:
            raise Refusal(404, f"there is no snapshot {id!r}; GET /snapshots lists them")
        return data

    def delete(self, id: str) -> None:
        self.read(id, first=1)
        self.store.delete(_key(id))


def _key(id: str) -> str:
    return f"snapshots/{id}.safetensors"


def _describe(id: str, size: int) -> SnapshotInfo | None:
    if not (parts := ID.fullmatch(id)):
        return None
    created = datetime.strptime(parts["time"], TIME).replace(tzinfo=UTC)
    return SnapshotInfo(
        id=id, stream=parts["stream"], step=int(parts["step"]), created=created, bytes=size
    )
