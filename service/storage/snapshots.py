"""Users' snapshots, kept until deleted. An id tells a file's stream, time and step."""

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from m2a.errors import SnapshotError
from m2a.models.model import Model
from m2a.state.snapshot import read_metadata, settings_in
from service.errors import Refusal
from service.schemas import SnapshotInfo
from service.storage.base import Content, Store
from service.storage.saves import HEADER_BYTES

TIME = "%Y%m%dT%H%M%S%f"
ID = re.compile(
    r"(?P<stream>[\w.-]{1,64})-(?P<time>\d{8}T\d{12})-(?P<step>\d{1,16})-[0-9a-f]{6}", re.ASCII
)


@dataclass(frozen=True)
class Snapshots:
    store: Store
    model: Model
    # Files never change, so each one's header is read once.
    _described: dict[str, SnapshotInfo] = field(default_factory=dict)

    def add(self, stream: str, step: int, data: Content) -> SnapshotInfo:
        while True:
            id = f"{stream}-{datetime.now(UTC):{TIME}}-{step}-{secrets.token_hex(3)}"
            if self.store.create(_key(id), data) and (info := _describe(id, len(data))):
                return self._with_header(info, data[:HEADER_BYTES])

    def all(self, stream: str | None = None) -> list[SnapshotInfo]:
        """One stream's or everyone's, oldest first."""
        found = (
            _describe(item.key.removeprefix("snapshots/").removesuffix(".safetensors"), item.size)
            for item in self.store.items("snapshots")
        )
        described = (
            self._described.get(info.id)
            or self._with_header(info, self.store.read(_key(info.id), HEADER_BYTES) or b"")
            for info in found
            if info and stream in (None, info.stream)
        )
        return sorted(described, key=lambda info: info.created)

    def read(self, id: str, first: int | None = None) -> bytes:
        data = self.store.read(_key(id), first) if ID.fullmatch(id) else None
        if data is None:
            raise Refusal(404, f"there is no snapshot {id!r}; GET /snapshots lists them")
        return data

    def delete(self, id: str) -> None:
        self.read(id, first=1)
        self.store.delete(_key(id))
        self._described.pop(id, None)

    def _with_header(self, info: SnapshotInfo, header: bytes) -> SnapshotInfo:
        with suppress(SnapshotError):
            metadata = read_metadata(header)
            info.model = metadata.get("fingerprint")
            info.settings = settings_in(metadata, self.model)
        self._described[info.id] = info
        return info


def _key(id: str) -> str:
    return f"snapshots/{id}.safetensors"


def _describe(id: str, size: int) -> SnapshotInfo | None:
    if not (parts := ID.fullmatch(id)):
        return None
    created = datetime.strptime(parts["time"], TIME).replace(tzinfo=UTC)
    return SnapshotInfo(
        id=id, stream=parts["stream"], step=int(parts["step"]), created=created, bytes=size
    )
